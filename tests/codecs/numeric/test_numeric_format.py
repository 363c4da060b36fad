"""Every decoder takes all that the format page allows, and refuses what breaks a "must"."""

import math
import random

import pytest

import shardpress as sp
from shardpress.codecs.ans import Ans
from shardpress.codecs.bitpack import Bitpack
from shardpress.codecs.cascaded import Cascaded
from shardpress.codecs.numeric import MAX_CHUNK_NBYTES
from shardpress.codecs.numeric.item_types import ITEM_TYPES
from tests.support.backends import decode
from tests.support.formats.numeric_writer import random_chunk

CODECS = [Ans, Bitpack, Cascaded]
DTYPES = [name for name in ITEM_TYPES if "uint" not in name and name != "float8_e5m2"]
RIGHT, WRONG, CORRUPT = "right", "wrong", sp.Status.CORRUPT.name


def verdicts(codec, backend, cases):
    """For each chunk and its content: whether it decodes to that, or else its status."""
    results = decode(codec, backend, [chunk for chunk, _ in cases], [len(content) for _, content in cases])
    return [
        result.name if isinstance(result, sp.Status) else RIGHT if result == content else WRONG
        for result, (_, content) in zip(results, cases, strict=True)
    ]


def check_seeds(codec, backend, seeds, **forced):
    found = verdicts(codec, backend, [random_chunk(codec, seed, **forced) for seed in seeds])
    assert {seed: verdict for seed, verdict in zip(seeds, found, strict=True) if verdict != RIGHT} == {}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("kind", "chunks"), [(Ans, 2), (Bitpack, 6), (Cascaded, 10)])
def test_random_valid_chunks(backend, kind, chunks, dtype):
    rng = random.Random(f"{kind.name} {dtype}")
    for phase in (0, rng.randrange(ITEM_TYPES[dtype].nbytes)):
        check_seeds(kind(dtype=dtype, phase=phase), backend, rng.sample(range(10**6), chunks))


def test_fields_of_every_width(backend):
    codec, plain = Bitpack(dtype="int64"), {"mapping": 1, "count": 48, "shift": 0, "exceptions": 0}
    found = verdicts(codec, backend, [random_chunk(codec, width, width=width, **plain) for width in range(65)])
    assert found == [RIGHT] * 65


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_floats_are_rounded_as_the_page_says(backend, dtype):
    check_seeds(Bitpack(dtype=dtype), backend, range(40), mapping=3, count=48, exceptions=0)
    if ITEM_TYPES[dtype].nbytes >= 4:
        check_seeds(Cascaded(dtype=dtype), backend, range(30), mapping=5, count=48, exceptions=0, entropy=False)


def rule(name, kind, dtype, allowed, refused, **both):
    return pytest.param(kind(dtype=dtype), both | allowed, both | refused, id=f"{kind.name}-{dtype}-{name}")


def stream_rules(kind, dtype, **both):
    flaws = {
        "total under 1024": {"total": 1023},
        "total over 1024": {"total": 1025},
        "frequency of 0": {"empty_symbol": True},
        "low state": {"first_limit_bits": 0},
        "high state": {"first_limit_bits": 22},
        "wrong last state": {"last_state": 2**15 + 1},
        "unread word": {"spare_words": 1},
        "missing word": {"lost_words": 1},
    }
    both = {"alphabet": 200, "weights": None, "count": 600} | both
    return [rule(name, kind, dtype, {}, flaw, **both) for name, flaw in flaws.items()]


def tile_rules(kind, dtype):
    bits = 8 * ITEM_TYPES[dtype].nbytes
    return [
        rule("no item", kind, dtype, {"count": 1}, {"count": 0}, tail=bits // 8 - 1, runs=False, entropy=False),
        rule("predictor", kind, dtype, {"predictor": 2}, {"predictor": 3}),
        rule("exceptions", kind, dtype, {"exceptions": 2}, {"exceptions": 3}),
        rule("shift", kind, dtype, {"shift": bits - 1}, {"shift": bits}),
        rule("width", kind, dtype, {"width": bits}, {"width": bits + 1}, entropy=False),
        rule("k", kind, dtype, {"k": bits - 2}, {"k": bits - 1}, mapping=2),
    ]


def step_rules(dtype, smallest):
    steps = [0.0, -1.0, math.inf, math.nan, smallest / 2]
    return [rule(f"step {step}", Bitpack, dtype, {"step": smallest}, {"step": step}, mapping=3) for step in steps]


def run_rule(name, allowed, refused, **both):
    return rule(name, Cascaded, "int16", allowed, refused, runs=True, count=4, **both)


# Each pair differs only in the rule, so a decoder without that check would most likely take both.
RULES = [
    *(rule(f"type bit {bit}", k, "float32", {}, {"code_flip": 1 << bit}) for k in CODECS for bit in (0, 2, 4, 5)),
    *(rule(f"mode bit {bit}", k, "int8", {}, {"mode_flip": 1 << bit}) for k in CODECS for bit in (5, 6, 7)),
    *(rule(f"{strands} strands", Ans, "int8", {"strands": 8}, {"strands": strands}) for strands in (2, 7, 9)),
    rule("cargo", Ans, "float16", {}, {"last_state": 2**15 + 2**16}, strands=8),
    rule("nothing after the lead", Ans, "float32", {"tail": 1}, {"tail": 0}, count=0, strands=1),
    *stream_rules(Ans, "int8", strands=8, count=4500),
    *stream_rules(Ans, "float64", strands=1),
    *stream_rules(Cascaded, "int32", entropy=True, runs=False),
    *tile_rules(Bitpack, "float8_e4m3"),
    *tile_rules(Bitpack, "float64"),
    *tile_rules(Cascaded, "float16"),
    *tile_rules(Cascaded, "float32"),
    *(rule(f"mapping {m}", Bitpack, "float32", {"mapping": 3}, {"mapping": m}) for m in (4, 5, 6, 7)),
    *(rule(f"mapping {m}", Cascaded, "float32", {"mapping": 6}, {"mapping": m}, runs=True) for m in (0, 3, 7)),
    *(rule(option, Bitpack, "int32", {}, {option: True}) for option in ("runs", "entropy")),
    *(
        rule(f"mapping {mapping}", kind, dtype, {"mapping": 1}, {"mapping": mapping}, width=0, exceptions=0)
        for kind, mapping, dtypes in [
            (Bitpack, 2, ["int32"]),
            (Cascaded, 2, ["int64"]),
            (Bitpack, 3, ["int32", "float8_e4m3"]),
            (Cascaded, 5, ["int64", "float16", "bfloat16"]),
        ]
        for dtype in dtypes
    ),
    *step_rules("float16", 2.0**-126),
    *step_rules("float64", 2.0**-1022),
    rule("e", Cascaded, "float64", {"e": 22}, {"e": 23}, mapping=5),
    rule("width with symbols", Cascaded, "int16", {"width": 15}, {"width": 16}, entropy=True),
    rule("size of the tiles", Cascaded, "int16", {}, {"spare_tile_bytes": 1}, entropy=True),
    run_rule("no runs", {"lengths": [4]}, {"lengths": []}, entropy=False),
    run_rule("too many runs", {"lengths": [1] * 4}, {"lengths": [1] * 5}),
    run_rule("short runs", {"lengths": [2, 2]}, {"lengths": [2, 1]}),
    run_rule("long runs", {"lengths": [2, 2]}, {"lengths": [2, 3]}),
    run_rule("run that wraps", {"lengths": [1, 3]}, {"lengths": [2**32, 4]}),
    run_rule("runs that wrap", {"lengths": [1, 1, 2]}, {"lengths": [2**31, 2**31, 4]}),
    run_rule("exceptions in lengths", {}, {"length_exceptions": 1}, marked=0),
    run_rule("predictor of lengths", {"length_predictor": 1}, {"length_predictor": 3}),
    run_rule("width of lengths", {"length_width": 32}, {"length_width": 33}, entropy=True),
]


@pytest.mark.parametrize(("codec", "allowed", "refused"), RULES)
def test_each_rule(backend, codec, allowed, refused):
    cases = [random_chunk(codec, seed, **{"count": 40} | forced) for forced in (allowed, refused) for seed in (0, 1)]
    assert verdicts(codec, backend, cases) == [RIGHT, RIGHT, CORRUPT, CORRUPT]


@pytest.mark.parametrize("kind", CODECS)
def test_a_chunk_must_be_whole_and_fit_its_slot(backend, kind):
    codec = kind(dtype="float32", phase=3)
    features = {"runs": True, "entropy": True} if kind is Cascaded else {}
    coded, content = random_chunk(codec, 0, count=20, alphabet=3, exceptions=1, marked=5, **features)
    stored = coded[:1] + b"\0" + coded[2:5] + content
    for chunk in (coded, stored):
        cuts = [size for size in range(len(chunk)) if size < 40 or size > len(chunk) - 300]
        refused = [(chunk + b"\0", content), (chunk, content[:-1]), *((chunk[:size], content) for size in cuts)]
        assert verdicts(codec, backend, [(chunk, content), *refused]) == [RIGHT] + [CORRUPT] * len(refused)


def test_the_content_has_a_largest_size(backend):
    def zeros(size):
        return b"\3\1" + size.to_bytes(3, "little") + bytes(size % 8) + bytes(3) * (size // 8 // 512), bytes(size)

    cases = [zeros(8 * 512 + 1), zeros(MAX_CHUNK_NBYTES + 1)]
    for kind in (Bitpack, Cascaded):
        assert verdicts(kind(dtype="int64"), backend, cases) == [RIGHT, CORRUPT]
