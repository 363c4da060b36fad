"""The command that compares the codecs, and error bounds, on the user's own files."""

import dataclasses
import math
import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from shardpress.cli.output import show
from shardpress.cli.pairs import parse_storage_options
from shardpress.cli.progress import showing_steps
from shardpress.cuda.device import HOST
from shardpress.display import format_rate
from shardpress.engine.auto import AUTO, PREFERENCES
from shardpress.errors import UsageError, storage_errors
from shardpress.integrations.float_fields import FieldFinder
from shardpress.operations.analyze import analysis
from shardpress.operations.analyze.curves import Curve
from shardpress.operations.analyze.svg_plot import svg_of
from shardpress.sizes import format_size

BAR_LENGTH = 20


def analyze(args: Namespace) -> None:
    options = {"dtype": args.dtype, "chunk_size": args.chunk_size, "device": args.device}
    options["tries_codecs"] = not args.variable  # they would be tried on the whole files, and not on the variable
    storage_options = parse_storage_options(args.storage_option)
    if args.svg is not None and not args.svg.lower().endswith(".svg"):  # or else a slip would overwrite a source
        raise UsageError(f"--svg takes a file whose name ends in .svg, not {args.svg!r}")
    with ExitStack() as held, showing_steps("Analyzing", args.quiet) as tell:
        finder = FieldFinder(args.variable or (), storage_options, held)
        found = analysis.analyze(
            args.sources, **options, storage_options=storage_options, tell=tell, find_variables=finder
        )
    show(dataclasses.asdict(found), _describe(found), args.json)
    if args.svg is not None:
        if not (curves := [curve for curve in found.variables if curve.points]):
            raise UsageError("there is nothing to draw: no netCDF, HDF5, Zarr or .npy source has floats that vary")
        with storage_errors("write", args.svg):
            Path(args.svg).write_text(svg_of(curves), "utf-8")


def _describe(found: analysis.Analysis) -> Iterator[str]:
    for group in found.groups:
        yield from _describe_group(group, found.device)
        yield ""
    if found.groups:
        yield "Every row passed a round trip. The speeds leave out storage, the bus and a dataset's checksums."
    for number, curve in enumerate(found.variables):
        if number or found.groups:
            yield ""
        yield from _describe_curve(curve)
    if any(curve.points for curve in found.variables):
        yield ""
        yield "The ratios and errors were measured on the samples. The bars show the logarithm of the ratio."


def _describe_curve(curve: Curve) -> Iterator[str]:
    where = f" in {curve.source}" * bool(curve.name) + f" and {curve.sources - 1} more" * (curve.sources > 1)
    yield f"{curve.title}{where}: {' x '.join(map(str, curve.shape))} of {curve.dtype}, {format_size(curve.size)}"
    sample = (
        "Its values" if curve.sample_size == curve.size else f"In a sample of {format_size(curve.sample_size)}, values"
    )
    if not curve.points:
        kind = "missing" if curve.least is None else f"{curve.least:.6g} or missing"
        yield f"{sample} are all {kind}, so a bound gains little. The exact ratio is {curve.exact_ratio:.2f}"
        return

    def plotted(ratio: float) -> str:
        share = math.log(max(ratio, 1)) / math.log(max(2, curve.exact_ratio, *(point.ratio for point in curve.points)))
        return f"{ratio:8.2f} {'#' * round(share * BAR_LENGTH):{BAR_LENGTH}}"

    yield f"{sample} lie from {curve.least:.6g} to {curve.greatest:.6g} {curve.units or ''}".rstrip()
    yield ""
    command = "compress" if curve.source.lower().endswith(".npy") else "convert"
    yield f"{'Of range':>8} {'Bound':>9} {'Largest':>9} {'RMS':>9} {'Ratio':>8} {'':{BAR_LENGTH}}  Flags for {command}"
    for point in curve.points:
        errors = f"{point.error_bound:9.3g} {point.max_error:9.3g} {point.rms_error:9.3g}"
        yield f"{point.range_error:8.0e} {errors} {plotted(point.ratio)}  {shlex.join(point.flags)}"
    yield f"{'exact':>8} {0:9} {0:9} {0:9} {plotted(curve.exact_ratio)}".rstrip()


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
