"""What the sources hold, as far as a codec for numbers cares. Only here is it decided which bytes may be lossy."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import NamedTuple

from shardpress.codecs.numeric.item_types import BYTES, ITEM_TYPES
from shardpress.cuda.device import HostBytes
from shardpress.display import some_of
from shardpress.engine.auto import Auto
from shardpress.engine.context import JobContext
from shardpress.engine.method import Method, takes_bound
from shardpress.engine.recipe import Recipe
from shardpress.errors import UsageError
from shardpress.sizes import MIB
from shardpress.sources import npy, signatures
from shardpress.sources.files import SOURCES_AT_ONCE, Source, SourceReader, Watch
from shardpress.sources.runs import Run, runs_of_tensors
from shardpress.sources.tensor_files import is_tensor_name
from shardpress.storage.requests import all_at_once

# Without a bound, a smaller file is opened only if it is named .npy, since a wrong guess costs nothing but ratio.
ALWAYS_OPENED_NBYTES = 16 * MIB
FOR_CONVERT = (".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".he5", "zarr.json", ".zarray")


class Content(NamedTuple):
    source: Source
    dtype: str | None
    offset: int = 0
    """Where the first item starts in the file."""
    lossy: range | None = None
    """The part of the file that the bound applies to: whole floats, and nothing else."""
    runs: tuple[Run, ...] = ()
    """The runs that make up the whole file, if it holds tensors."""
    shape: tuple[int, ...] = ()
    """That of a lossy `.npy` file, with the axis that varies fastest last."""

    @property
    def item_nbytes(self) -> int:
        return ITEM_TYPES[self.dtype or BYTES.name].nbytes

    @property
    def phase(self) -> int:
        return self.offset % self.item_nbytes


def survey(
    sources: Sequence[Source], method: Method, raw: bool, context: JobContext, tensor_files: Container[str] = ()
) -> list[Content]:
    """Find what each source holds, and refuse a job whose bound or filters would apply to nothing.

    `tensor_files` names the safetensors files, of which some may lack the suffix.
    """
    contents = _contents_of(sources, method, raw, context, tensor_files)
    filled = [content for content in contents if content.source.size]
    if method.lossy_codec and (exact := [content.source.name for content in filled if content.lossy is None]):
        if len(exact) == len(filled):
            raise UsageError(
                f"an error bound cannot apply to {some_of(exact)}: it is for whole .npy files of real floats, "
                "and for files of nothing but floats, which --raw and --dtype declare and which do not start as text"
                + _hint_for(exact)
            )
        context.warn(
            f"some files are not known to be floats, so they are kept exactly: {some_of(exact)}{_hint_for(exact)}"
        )
    if method.filters and (untyped := [content.source.name for content in filled if not content.dtype]):
        if len(untyped) == len(filled):
            raise UsageError(f"filters need a dtype, and there is none for {some_of(untyped)}; give --dtype")
        context.warn(f"some files have no dtype, so they are not filtered: {some_of(untyped)}")
    return contents


def _hint_for(names: Sequence[str]) -> str:
    has_variables = any(name.lower().endswith(FOR_CONVERT) for name in names)
    return "; `shardpress convert` stores netCDF, HDF5 and Zarr within a bound" if has_variables else ""


def check_still_floats(lossy: Sequence[Content], method: Method, raw: bool, context: JobContext) -> None:
    """Look at the lossy files again. One may have gained a header without its times showing it."""
    found = _contents_of([content.source for content in lossy], method, raw, context)
    for planned, content in zip(lossy, found, strict=True):
        content.source.require_unchanged(content == planned)


def exact_recipe_of_stream(start: HostBytes, method: Method) -> Recipe | Auto:
    if not method.uses_items:
        return method.template
    dtype, offset = _items_in(start[: npy.MAX_HEADER_NBYTES].tobytes(), method, "standard input")
    if method.strict_codec and offset:
        raise UsageError(f"{method.name} cannot set a .npy header apart on standard input; name the file, or use auto")
    if method.filters and start.size and not dtype:
        raise UsageError("filters need a dtype, and there is none for standard input; give --dtype")
    return method.exact_for(dtype, offset % ITEM_TYPES[dtype or BYTES.name].nbytes)


def _items_in(head: bytes, method: Method, whose: str) -> tuple[str | None, int]:
    """Return the type of a file's items, and where the first one starts."""
    if header := npy.parse_header(head):
        return method.dtype_of(header.layout.dtype, f"the .npy header of {whose}"), header.offset
    return method.dtype, 0


def _contents_of(
    sources: Sequence[Source], method: Method, raw: bool, context: JobContext, tensor_files: Container[str] = ()
) -> list[Content]:
    def look_into(source: Source) -> Content:
        context.raise_if_stopped()
        with SourceReader(Watch()) as reader:  # whoever reads the whole file will see if it has changed
            read = partial(reader.read_bytes, source)
            head = read(0, min(source.size, npy.MAX_HEADER_NBYTES))
            content = Content(source, *_items_in(head, method, repr(source.path)))
            if method.lossy_codec:
                shape = header.layout.in_c_order().shape if (header := npy.parse_header(head)) else ()
                content = content._replace(lossy=_floats_in(source, head, read, content.dtype, raw), shape=shape)
            elif is_split(source):
                probes = isinstance(method.template, Auto) and not source.remote  # a request for each would be slow
                content = content._replace(runs=runs_of_tensors(source, read, probes, context))
            reader.finish()
        return content

    def is_split(source: Source) -> bool:
        return (source.name in tensor_files or is_tensor_name(source.name)) and not (method.dtype or method.filters)

    def is_worth_a_look(source: Source) -> bool:
        is_likely = source.name.lower().endswith(npy.SUFFIX) or source.size >= ALWAYS_OPENED_NBYTES
        return bool(source.size and (is_likely or is_split(source) or method.lossy_codec))

    opened = list(filter(is_worth_a_look, sources))
    found = all_at_once(look_into, [source for source in opened if source.remote], SOURCES_AT_ONCE)
    found += [look_into(source) for source in opened if not source.remote]
    by_name = {content.source.name: content for content in found}
    return [by_name.get(source.name) or Content(source, method.dtype) for source in sources]


def _floats_in(
    source: Source, head: bytes, read: Callable[[int, int], bytes], dtype: str | None, raw: bool
) -> range | None:
    if header := npy.parse_header(head):
        payload = range(header.offset, header.offset + header.layout.nbytes)
        is_real = header.layout.dtype.kind in "fV"  # not integers, whatever --dtype says, and not complex numbers
        return payload if is_real and takes_bound(dtype) and payload.stop <= source.size else None
    if not (raw and dtype):
        return None
    if name := signatures.format_of(head, source.size, read):
        raise UsageError(f"{source.path!r} starts like {name}, not like bare floats; an error bound would destroy it")
    if signatures.is_text(head):
        return None
    if source.size % (nbytes := ITEM_TYPES[dtype].nbytes):
        raise UsageError(f"{source.path!r} is not bare {dtype}: its {source.size} bytes are no multiple of {nbytes}")
    return range(source.size)
