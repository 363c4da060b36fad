"""The options of a compression, checked before any work starts."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from shardpress.codecs.codec import Codec, level_of
from shardpress.codecs.grid import Grid
from shardpress.codecs.registry import resolve_codec
from shardpress.engine.auto import AUTO, PREFERENCES, Auto
from shardpress.engine.bounds import MOST_FINE_BOUNDS
from shardpress.engine.method import Method
from shardpress.engine.recipe import Recipe
from shardpress.errors import UsageError, checked_flag
from shardpress.formats.dataset.pages.snapshots import MAX_NAME_LENGTH, is_name
from shardpress.formats.dataset.root import Root
from shardpress.formats.index import MAX_CHUNKS
from shardpress.sizes import GIB, KIB, MIB, format_exact_size, format_size, parse_size
from shardpress.untrusted import MAX_NESTING, dump_json, is_too_deep

SMALL_SHARD_SIZE, USUAL_SHARD_SIZE = 4 * MIB, 64 * MIB
FEWEST_SHARDS = 16
MAX_DEFAULT_SHARD_SIZE = GIB
SHARD_NBYTES_PER_SHARD = MIB  # so that the size of the shards and their number grow together
AUTO_SHARD_NBYTES_PER_SHARD = 8 * MIB  # a choice holds the GIL for longer than writing 64 MiB takes
MAX_ATTRS_NBYTES = 256 * KIB
AMBIGUOUS_DTYPES = ("f8", "float")  # 64 bits to NumPy, and fewer to nearly everything else


@dataclass(frozen=True)
class CompressOptions:
    method: Method
    raw: bool
    shard_size: int | None
    attrs: dict[str, Any]
    entry_attrs: dict[str, dict[str, Any]]
    overwrite: bool
    append: bool
    snapshot: str | None
    reread: bool
    unpack: bool
    allow_trailing: bool
    names_codec: bool
    given_level: int | None
    given_chunk_size: int | None
    is_default: bool
    """Whether the data decides the codec: `auto` for arrays and safetensors files, and `zstd` for other files."""
    tensor_files: dict[str, int] = field(default_factory=dict)
    """The sizes of the safetensors files by name, once the sources are scanned."""
    most_fine_bounds: int = MOST_FINE_BOUNDS
    """How many different bounds are used as they are. Any others are rounded down."""

    @classmethod
    def checked(
        cls,
        *,
        codec: str | Codec | None = None,
        level: int | None = None,
        chunk_size: int | str | None = None,
        shard_size: int | str | None = None,
        attrs: Mapping[str, Any] | None = None,
        entry_attrs: Mapping[str, Mapping[str, Any]] | None = None,
        overwrite: bool = False,
        append: bool = False,
        snapshot: str | None = None,
        reread: bool = False,
        raw: bool = False,
        unpack: bool = False,
        allow_trailing: bool = False,
        **for_numbers: Any,
    ) -> Self:
        method = Method.checked(codec=codec, level=level, chunk_size=chunk_size, **for_numbers)
        raw = _checked_raw(raw, method, for_numbers.get("dtype"))
        if getattr(codec, "phase", 0):
            raise UsageError("a codec's phase is for bare chunks and blobs; a job finds that of each shard itself")
        overwrite, append = checked_flag(overwrite, "overwrite"), checked_flag(append, "append")
        if overwrite and append:
            raise UsageError("give overwrite or append, not both")
        if snapshot is not None and append:
            raise UsageError("give snapshot or append, not both; an append adds to the latest snapshot")
        if checked_flag(reread, "reread") and snapshot is None:
            raise UsageError("reread is for snapshots; any other job reads every file")
        if snapshot is not None and not is_name(snapshot):
            rule = f"1 to {MAX_NAME_LENGTH} printable characters, with no space at either end"
            raise UsageError(f"a snapshot's name has {rule}, unlike {snapshot!r}")
        if checked_flag(allow_trailing, "allow_trailing") and not checked_flag(unpack, "unpack"):
            raise UsageError("--allow-trailing is for --unpack; any other job stores every byte of a file")
        if checked_flag(unpack, "unpack") and (snapshot is not None or not method.can_share_pieces):
            what = "--snapshot" if snapshot is not None else "an error bound" if method.lossy_codec else method.name
            raise UsageError(f"--unpack cannot be used with {what}, which reads its sources more than once")
        names_codec = codec is not None or method.name == AUTO or bool(method.lossy_codec)
        return cls(
            method=method,
            raw=raw,
            shard_size=None if shard_size is None else _checked_shard_size(shard_size, method.chunk_size),
            entry_attrs=_checked_entry_attrs(entry_attrs),
            attrs=_checked_attrs({} if attrs is None else attrs),
            overwrite=overwrite,
            append=append,
            snapshot=snapshot,
            reread=reread,
            unpack=bool(unpack),
            allow_trailing=bool(allow_trailing),
            names_codec=names_codec,
            given_level=level,
            given_chunk_size=None if chunk_size is None else method.chunk_size,
            is_default=not (names_codec or method.filters) and level is None,
        )

    @property
    def builds_on_dataset(self) -> bool:
        return self.append or (bool(self.snapshot) and not self.overwrite)

    @property
    def splits_off_tensors(self) -> bool:
        """Whether some files get `auto`, while the others keep the method."""
        return self.is_default and bool(self.tensor_files)

    @property
    def leading_method(self) -> Method:
        """The one that stands for the job in its report and in the root. It is `auto` if any file gets that."""
        return self.for_tensor_files().method if self.splits_off_tensors else self.method

    @property
    def recipe_identity(self) -> dict[str, Any]:
        """All that decides how bytes are encoded."""
        raw = {"raw": True} if self.raw and self.method.lossy_codec else {}
        tensors = {"tensors": identity_of(self.leading_method.template)} if self.splits_off_tensors else {}
        shares = {"bound": self.method.bounds.shared.to_dict()} if self.method.bounds.shared.range_error else {}
        takes_shapes = self.method.may_pick_grid or self.method.name == Grid.name
        shapes = {"grid": self.method.given_chunk_size} if takes_shapes else {}
        return identity_of(self.for_bytes(self.method.template)) | raw | tensors | shares | shapes

    def for_arrays(self) -> Self:
        """Return the options for a job whose whole source is arrays."""
        return self._with_auto(self.method.dtype) if self.is_default else self

    def for_tensor_files(self) -> Self:
        """Return the options for safetensors files. By default their headers give the types, and no flag."""
        return self._with_auto(None) if self.is_default else self

    def for_bytes(self, recipe: Recipe | Auto) -> Recipe | Auto:
        """Give data that is not known to be numbers long chunks, if the user named no size. They fit in a shard.

        `auto` may always use them, since it must keep up with what the default makes of the same bytes.
        """
        if self.given_chunk_size or (self.method.dtype and isinstance(recipe, Recipe)):
            return recipe
        return recipe.lengthened(_in_whole_chunks(self.shard_size or USUAL_SHARD_SIZE, recipe))

    def following(self, root: Root, location: str) -> Self:
        """A job that names no codec takes that of the dataset which it extends or repeats, but never its bound.

        So one stock tool still reads all the shards, and a rerun does not depend on which codec is the default. A
        dataset that was made by default goes on by default.
        """
        if root.by_default:
            return self
        try:
            return replace(self, method=self._method_after(root, location), is_default=False)
        except UsageError:
            if self.builds_on_dataset:
                raise
            return self  # it cannot be the job that wrote the dataset

    def shard_size_for_files(self, nbytes: int, *, prefers_few: bool) -> int:
        """A lane writes a whole shard, so a short job gets small ones, to use every core."""
        if self.splits_off_tensors and self.method.name != AUTO and 2 * sum(self.tensor_files.values()) >= nbytes:
            size = self.for_tensor_files().shard_size_for_files(nbytes, prefers_few=prefers_few)
            return _in_whole_chunks(size, self.for_bytes(self.method.template))
        size = MAX_DEFAULT_SHARD_SIZE if prefers_few else USUAL_SHARD_SIZE
        recipe = self.for_bytes(self.method.template)
        least = USUAL_SHARD_SIZE if self.method.name == AUTO else max(SMALL_SHARD_SIZE, recipe.chunk_size)
        while not prefers_few and size >= 2 * least and nbytes < FEWEST_SHARDS * size:
            size //= 2
        return _in_whole_chunks(self.shard_size_for(nbytes, size), recipe)

    def shard_size_for_pipe(self) -> int:
        return _in_whole_chunks(self.shard_size_for(0), self.for_bytes(self.method.template))

    def shard_size_for(self, nbytes: int, least: int = USUAL_SHARD_SIZE) -> int:
        """Choose the shard size, in whole chunks. It follows only the input, so workers cannot change the shards."""
        size = self.shard_size or least
        per_shard = AUTO_SHARD_NBYTES_PER_SHARD if self.method.name == AUTO else SHARD_NBYTES_PER_SHARD
        may_grow = not self.shard_size and size >= USUAL_SHARD_SIZE
        while may_grow and size < MAX_DEFAULT_SHARD_SIZE and nbytes // (2 * size) >= 2 * size // per_shard:
            size *= 2
        return _in_whole_chunks(size, self.method.template)

    def _with_auto(self, dtype: str | None) -> Self:
        return replace(self, method=Method.checked(codec=AUTO, chunk_size=self.given_chunk_size, dtype=dtype))

    def _method_after(self, root: Root, location: str) -> Method:
        first, largest = root.recipes[0].codec, root.recipes[0].container.max_chunk_size
        is_auto = bool(root.prefer) or root.lossy  # as the exact parts of a lossy job are
        made = f"{location!r} was made with {AUTO if is_auto else first.name}"
        if not is_auto and (self.given_chunk_size or 0) > largest:
            limit = f"whose chunks hold at most {format_exact_size(largest)}"
            raise UsageError(f"{made}, {limit}; give a smaller chunk size, or name another codec")
        try:
            return Method.checked(
                codec=AUTO if is_auto else resolve_codec(first.name, level_of(first)),
                prefer=root.prefer if root.prefer in PREFERENCES else None,
                level=self.given_level,
                chunk_size=self.given_chunk_size,
                dtype=self.method.dtype,
                filters=self.method.filters,
            )
        except UsageError as error:
            raise UsageError(f"{made}, which this job takes unless it names a codec, but {error}") from None


def identity_of(recipe: Recipe | Auto) -> dict[str, Any]:
    return recipe.identity if isinstance(recipe, Recipe) else recipe.to_dict()


def _in_whole_chunks(nbytes: int, recipe: Recipe | Auto) -> int:
    return int(nbytes - nbytes % recipe.chunk_size)


def _checked_raw(raw: bool, method: Method, dtype: object) -> bool:
    """Check that `raw` comes with a dtype that has one meaning. `dtype` is spelt as the user gave it."""
    if not checked_flag(raw, "raw"):
        return False
    if not method.dtype:
        raise UsageError("--raw needs --dtype, to say what the files hold")
    if method.lossy_codec and isinstance(dtype, str) and dtype in AMBIGUOUS_DTYPES:
        hint = "give its bits, as in f64"
        raise UsageError(f"the dtype {dtype} is ambiguous, and a bound destroys what it misreads; {hint}")
    return True


def _checked_shard_size(shard_size: int | str, chunk_size: int) -> int:
    nbytes = parse_size(shard_size, "the shard size")
    if not 1 <= nbytes // chunk_size <= MAX_CHUNKS:
        chunk = format_size(chunk_size)
        raise UsageError(f"the shard size must be from 1 to {MAX_CHUNKS} chunks of {chunk}, not {shard_size}")
    return nbytes


def _checked_entry_attrs(entry_attrs: Mapping[str, Mapping[str, Any]] | None) -> dict[str, dict[str, Any]]:
    if not isinstance(entry_attrs, Mapping | None):
        raise UsageError("entry_attrs must map entry names to their attrs")
    return {name: _checked_attrs(attrs) for name, attrs in (entry_attrs or {}).items()}


def _checked_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Check the attrs, and return a copy of them as they will read back."""
    if not isinstance(attrs, Mapping):
        raise UsageError(f"attrs must be a mapping, not {type(attrs).__name__}")
    if is_too_deep(attrs):
        raise UsageError(f"attrs must be plain JSON values, nested at most {MAX_NESTING} levels deep")
    try:
        text = dump_json(dict(attrs))
        _require_text_keys(attrs)
    except (TypeError, ValueError) as error:
        raise UsageError(f"attrs must be plain JSON values: {error}") from None
    if len(text) > MAX_ATTRS_NBYTES:
        raise UsageError(f"attrs take {format_size(len(text))} as JSON; the limit is {format_size(MAX_ATTRS_NBYTES)}")
    return dict(json.loads(text))


def _require_text_keys(value: object) -> None:
    """Refuse keys that are not strings, which JSON would silently turn into text."""
    if isinstance(value, Mapping):
        if odd := [key for key in value if not isinstance(key, str)]:
            raise TypeError(f"the key {odd[0]!r} is not a string")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _require_text_keys(item)
