"""The command that compares the codecs on the user's own files."""

import dataclasses
import shlex
from argparse import Namespace
from collections.abc import Iterator

from shardpress.cli.output import show
from shardpress.cli.pairs import parse_storage_options
from shardpress.cli.progress import showing_steps
from shardpress.cuda.device import HOST
from shardpress.display import format_rate
from shardpress.engine.auto import AUTO, PREFERENCES
from shardpress.operations.analyze import analysis
from shardpress.sizes import format_size


def analyze(args: Namespace) -> None:
    options = {"dtype": args.dtype, "chunk_size": args.chunk_size, "device": args.device}
    storage_options = parse_storage_options(args.storage_option)
    with showing_steps("Analyzing", args.quiet) as tell:
        found = analysis.analyze(args.sources, **options, storage_options=storage_options, tell=tell)
    show(dataclasses.asdict(found), _describe(found), args.json)


def _describe(found: analysis.Analysis) -> Iterator[str]:
    for group in found.groups:
        yield from _describe_group(group, found.device)
        yield ""
    yield "Every row passed a round trip. The speeds leave out storage, the bus and a dataset's checksums."


def _describe_group(group: analysis.GroupAnalysis, device: str) -> Iterator[str]:
    files = f"{group.files:,} files, " if group.files > 1 else ""
    yield f"{group.name}: {files}{format_size(group.size)}{_describe_items(group)}"
    sample = f"A sample of {format_size(group.sample_size)}"
    if group.copies > 1:
        sample += f", repeated to {format_size(group.sample_size * group.copies)} to fill the device"
    yield f"{sample}, on {'one core of the CPU' if device == HOST.label else device}"
    yield ""
    yield f"{'Ratio':>8} {'Encode':>12} {'Decode':>12}  Flags for compress"
    for result in group.results:
        rates = f"{format_rate(result.encode_rate):>12} {format_rate(result.decode_rate):>12}"
        how = shlex.join(result.flags) if result.flags else f"({_name(result, group)}; only through auto)"
        yield f"{result.ratio:8.2f} {rates}  {how}"
    yield ""
    for prefer in PREFERENCES:
        [choice] = (result for result in group.results if prefer in result.chosen_for)
        words = shlex.join(["--codec", AUTO, "--prefer", prefer, *group.auto_flags])
        yield f"{words} picks {_name(choice, group)} (ratio {choice.ratio:.2f})"


def _describe_items(group: analysis.GroupAnalysis) -> str:
    if group.dtype:
        return f" of {group.dtype}"
    best = group.results[0]
    if best.dtype in (None, "uint8"):
        return " of no known type"
    return f" of no known type, which reads well as {best.dtype}" + (f" from byte {best.phase}" if best.phase else "")


def _name(result: analysis.Result, group: analysis.GroupAnalysis) -> str:
    steps = " + ".join([*result.filters, result.codec + (f" level {result.level}" if result.level else "")])
    return steps if result.dtype in (None, group.dtype) else f"{steps} on {result.dtype}"
