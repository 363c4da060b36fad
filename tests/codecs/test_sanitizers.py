"""The kernels under AddressSanitizer in the emulator, and under compute-sanitizer on a GPU."""

import shutil
import subprocess
import sys

import pytest

from shardpress.codecs.registry import CODECS
from tests.emulator import sanitizer_environment
from tests.support.files import REPOSITORY, python

pytestmark = pytest.mark.long

MUTATION = ("-m", "tests.support.mutation")
KERNEL_TESTS = [
    *(
        f"tests/codecs/test_{name}.py"
        for name in ("contract", "crc32", "deflate_encoder", "deflate_decoder", "snappy", "containers")
    ),
    "tests/codecs/zstd/test_zstd_encoder.py",
    "tests/dataset/test_round_trip.py",
]
NUMBER_TESTS = [
    f"tests/codecs/numeric/test_{name}.py"
    for name in ("numeric_codecs", "numeric_format", "lossy", "filters", "sparse24")
]
LONG_FRAME_TESTS = "tests/codecs/zstd/test_zstd_long_frames.py"
STREAM_TESTS = "tests/single_file/test_long_streams.py"
DELTA_TESTS = "tests/deltas/test_codec.py"
GRID_TESTS = "tests/codecs/numeric/test_grid.py"
DAMAGED_HDF5_TESTS = "tests/hdf5_files/test_damaged_files.py"
PIECE_TESTS = "tests/codecs/test_pieces.py"
ZSTD_OR_LZ4 = "(zstd or lz4)"
BULKY = "(largest_chunk or real_data or higher_levels or reads_every_other)"
SAFETY = "((damaged_chunks or nothing_outside or deflate_decoder or crc32) and not (gzip-3 or zlib-3))"
IN_EXACT_ALLOCATIONS = (
    "nothing_outside or equals_zlib or no_byte_around or uneven_strands or same_codes or exact_allocations"
)


def on_gpu(*arguments, tool="memcheck"):
    sanitizer = shutil.which("compute-sanitizer") or pytest.skip("compute-sanitizer is not installed")
    # cuda-bindings looks up driver functions that may not exist, which would count as errors. We check our own calls.
    options = ["--tool", tool, "--error-exitcode", "99", "--print-limit", "3", "--report-api-errors", "no"]
    command = [sanitizer, *options, sys.executable, *arguments]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


@pytest.mark.parametrize(
    "selection",
    [
        pytest.param(["-k", f"{ZSTD_OR_LZ4} and not {BULKY}", *KERNEL_TESTS], id="zstd and lz4"),
        pytest.param(["-k", f"not {ZSTD_OR_LZ4} and {SAFETY}", *KERNEL_TESTS], id="safety of the others"),
        pytest.param(["-k", "exact_allocations or damaged", LONG_FRAME_TESTS], id="long frames"),
        pytest.param(["-k", "planned", "tests/codecs"], id="planned frames", marks=pytest.mark.slow),
        pytest.param(NUMBER_TESTS, id="numbers"),
        pytest.param([PIECE_TESTS], id="pieces"),
        pytest.param([DELTA_TESTS], id="deltas"),
        pytest.param(["-k", "exact_allocations or scratch or format_says", GRID_TESTS], id="grid"),
        pytest.param(["-k", "damaged or anywhere or across_steps", STREAM_TESTS], id="damaged streams"),
        pytest.param([STREAM_TESTS], id="streams", marks=pytest.mark.slow),
        pytest.param(
            ["-k", f"{BULKY} or not ({ZSTD_OR_LZ4} or {SAFETY})", *KERNEL_TESTS], id="rest", marks=pytest.mark.slow
        ),
        pytest.param([DAMAGED_HDF5_TESTS], id="damaged HDF5"),
        pytest.param(["tests/zarr_stores"], id="zarr", marks=pytest.mark.slow),
        pytest.param(["tests/device_api"], id="device API", marks=pytest.mark.slow),
    ],
)
def test_the_kernel_tests_pass_under_address_sanitizer(selection):
    run = python("-m", "pytest", "-qs", "-m", "emulator and not slow", *selection, env=sanitizer_environment())
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]


@pytest.mark.slow
def test_the_kernels_for_few_chunks_pass_under_address_sanitizer():
    selection = ["-k", f"test_teams or (emulator-blocks and ({SAFETY} or frames or numeric_format))", "tests/codecs"]
    run = python("-m", "pytest", "-qs", "-m", "emulator", *selection, env=sanitizer_environment())
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-3000:]


def test_the_canaries_catch_a_planted_write():
    run = python(*MUTATION, "emulator", "--count", 3000, "--plant", "write")
    assert "AssertionError" in run.stderr and "results_of" in run.stderr


def test_address_sanitizer_catches_a_planted_read():
    run = python(*MUTATION, "emulator", "--count", 500, "--plant", "read", env=sanitizer_environment())
    assert "AddressSanitizer" in run.stderr and "aligned_word" in run.stderr


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("backend", [*(f"gpu --codecs {name}" for name in CODECS), "gpu-planned --codecs zstd"])
def test_100_000_damaged_chunks_under_compute_sanitizer(backend):
    run = on_gpu(*MUTATION, *backend.split(), "--count", "100000")
    print(run.stdout)
    assert run.returncode == 0 and "ERROR SUMMARY: 0 errors" in run.stdout, run.stderr


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_long_streams_under_compute_sanitizer(tool):
    sound = on_gpu("-m", "pytest", "-q", "-m", "gpu and not slow", STREAM_TESTS, tool=tool)
    assert sound.returncode == 0 and " passed" in sound.stdout, sound.stdout[-3000:]
    damaged = on_gpu("-m", "tests.single_file.streams", "gpu", "--count", "1000", tool=tool)
    assert damaged.returncode == 0, damaged.stdout[-3000:] + damaged.stderr[-3000:]


@pytest.mark.gpu
@pytest.mark.slow
def test_compute_sanitizer_catches_a_planted_read():
    run = on_gpu(*MUTATION, "gpu", "--count", "500", "--plant", "read")
    assert run.returncode != 0 and "Invalid __global__ read" in run.stdout


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize(
    "tests",
    [
        "zarr_stores/test_blosc_frames.py",
        "zarr_stores/test_random_stores.py",
        "hdf5_files/test_random_files.py",
        "hdf5_files/test_damaged_files.py",
    ],
)
def test_other_formats_chunks_under_compute_sanitizer(tests):
    run = on_gpu("-m", "pytest", "-q", "-m", "gpu and not slow", f"tests/{tests}")
    assert run.returncode == 0 and " passed" in run.stdout and " skipped" not in run.stdout, run.stdout[-3000:]


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_sound_chunks_under_compute_sanitizer(tool):
    files = [*KERNEL_TESTS, *NUMBER_TESTS, LONG_FRAME_TESTS, PIECE_TESTS, "tests/codecs/test_teams.py"]
    run = on_gpu("-m", "pytest", "-q", "-m", "gpu", "-k", IN_EXACT_ALLOCATIONS, *files, tool=tool)
    print(run.stdout[-300:])
    assert run.returncode == 0 and " passed" in run.stdout and " skipped" not in run.stdout, run.stdout[-3000:]


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("tests", [DELTA_TESTS, GRID_TESTS], ids=["delta", "grid"])
def test_sound_and_damaged_chunks_of_a_codec_under_compute_sanitizer(tests, tool):
    run = on_gpu("-m", "pytest", "-q", "-m", "gpu", tests, tool=tool)
    assert run.returncode == 0 and " passed" in run.stdout and " skipped" not in run.stdout, run.stdout[-3000:]


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_device_api_under_compute_sanitizer(tool):
    run = on_gpu("-m", "pytest", "-q", "-m", "gpu", "tests/device_api/test_coders.py", tool=tool)
    assert run.returncode == 0 and " passed" in run.stdout and " skipped" not in run.stdout, run.stdout[-3000:]
