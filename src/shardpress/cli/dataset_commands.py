"""The commands that read a dataset without a job."""

import json
import os
import stat
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from shardpress.api.dataset import Dataset
from shardpress.cli.output import show
from shardpress.cli.pairs import parse_storage_options
from shardpress.cli.phrases import counted, describe_bound, in_columns, moment, rounded_up, short_bound
from shardpress.formats.dataset.entries import ARRAY, FOLDER, SYMLINK, Entry, layout_of
from shardpress.formats.dataset.names import to_stored_name
from shardpress.formats.dataset.storage import storage_at
from shardpress.formats.dataset.tree.nodes import LONE_NAME
from shardpress.sizes import MIB, format_size, parse_size
from shardpress.storage.remote.options import StorageOptions

CAT_NBYTES = 16 * MIB
ENTRY_FIELDS = ("name", "kind", "size", "mode", "mtime_ns", "target", "attrs", "array")
TYPE_BITS = {FOLDER: stat.S_IFDIR, SYMLINK: stat.S_IFLNK}


def info(args: Namespace) -> None:
    facts = _open(args).info(shards=args.shards)
    show(facts, facts["shard_files"] if args.shards else _describe_info(facts), args.json)


def ls(args: Namespace) -> None:
    dataset = _open(args)
    entries, bounds = dataset.entries(), {} if args.json else dataset._bounds()
    rows = [{key: getattr(entry, key) for key in ENTRY_FIELDS} for entry in entries] if args.json else None
    show(rows, (_describe_entry(entry, bounds) for entry in entries), args.json)


def snapshots(args: Namespace) -> None:
    def describe(own: dict[str, Any]) -> tuple[str, ...]:
        sizes = map(format_size, (own["size"], own["added_size"]))
        return own["name"], _moment_of(own["time_ns"]), f"{own['entries']:,}", *sizes

    rows = _open(args).snapshots()
    header = ("NAME", "TIME", "ENTRIES", "SIZE", "ADDED (DATA AND LISTS)")
    show(rows, in_columns([header, *map(describe, rows)]), args.json)


def cat(args: Namespace) -> None:
    start = parse_size(args.offset, "--offset")
    most = sys.maxsize if args.length is None else parse_size(args.length, "--length")
    with _open(args, args.device).open(to_stored_name(args.name)) as file:
        total, done = min(max(file.seek(0, os.SEEK_END) - start, 0), most), 0
        file.seek(start)
        with _progress_of_cat(total) as tell:
            while data := file.read(min(total - done, CAT_NBYTES)):
                _write_all(data)
                tell(done := done + len(data))


def _progress_of_cat(total: int) -> AbstractContextManager[Callable[[int], None]]:
    """Only a long copy into a file gets a bar. The reader of a pipe, such as a pager, may use the terminal too."""
    if total <= CAT_NBYTES or not (sys.stderr.isatty() and stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)):
        return nullcontext(lambda done: None)
    from shardpress.cli.progress import showing_bytes

    return showing_bytes(total)


def _open(args: Namespace, device: str = "auto") -> Dataset:
    storage = storage_at(args.dest, StorageOptions(parse_storage_options(args.storage_option)))
    return Dataset(storage, device, getattr(args, "at", None))


def _write_all(data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(sys.stdout.fileno(), rest) :]


def _describe_info(info: dict[str, Any]) -> Iterator[str]:
    rows = {
        "Dataset": info["dataset"],
        "Format": f"version {info['version']}, generation {info['generation']}",
        **({"Snapshot": f"{info['snapshot']}, one of {info['snapshots']}"} if info["snapshots"] > 1 else {}),
        "Entries": info["entries"],
        "Size": f"{format_size(info['size'])} ({info['size']} bytes)",
        "Stored": f"{format_size(info['stored_size'])} in {counted(info['shards'], 'shard', 'shards')}",
        "Ratio": f"{info['ratio']:.3f}",
    }
    attrs = (("Attr", f"{key} = {json.dumps(value, ensure_ascii=False)}") for key, value in info["attrs"].items())
    return (f"{label:<9}{value}" for label, value in (*rows.items(), *_describe_codecs(info), *attrs))


def _describe_codecs(info: dict[str, Any]) -> Iterator[tuple[str, str]]:
    recipes = list(map(_describe_recipe, info["recipes"]))
    if info["prefer"]:
        yield "Codec", f"auto, prefer {info['prefer']}"
    has_numbers = any(recipe["filters"] or "dtype" in recipe["codec"]["options"] for recipe in info["recipes"])
    if info["recipe_totals"] and (info["prefer"] or (has_numbers and len(recipes) > 1)):
        for recipe, total in zip(recipes, info["recipe_totals"], strict=True):
            amount = f"{format_size(total['size'])} to {format_size(total['stored_size'])}"
            yield "Codec", f"{recipe}: {counted(total['shards'], 'shard', 'shards')}, {amount}"
    else:
        yield "Codec", "; ".join(recipes)
    if info["bounds"].keys() - {LONE_NAME}:
        yield from (("Lossy", f"{name}: within {short_bound(**bound)}") for name, bound in info["bounds"].items())
        return
    bounds = (describe_bound(recipe["codec"]["options"]) for recipe in info["recipes"])
    yield from (("Lossy", bound) for bound in dict.fromkeys(bounds) if bound)


def _describe_recipe(recipe: dict[str, Any]) -> str:
    steps = [*recipe["filters"], recipe["codec"]]
    options = {name: value for step in steps for name, value in step["options"].items() if value}
    options |= {name: rounded_up(options[name]) for name in options.keys() & {"error_bound", "relative_error"}}
    details = [value if name == "dtype" else f"{name.replace('_', ' ')} {value}" for name, value in options.items()]
    names = " + ".join(step["name"] for step in steps)
    return ", ".join([names, *details, f"chunks of {format_size(recipe['chunk_size'])}"])


def _moment_of(time_ns: int) -> str:
    with suppress(OverflowError, OSError, ValueError):
        return moment(time_ns // 10**9)
    return "?"


def _describe_entry(entry: Entry, bounds: dict[str, Any]) -> str:
    ending = {FOLDER: "/", SYMLINK: f" -> {entry.target}"}.get(entry.kind, "")
    if entry.kind == ARRAY:
        layout = layout_of(entry)
        ending = f"  {layout.dtype} {layout.shape}"
        ending += f", within {short_bound(**bounds[entry.name])}" if entry.name in bounds else ""
    mode = stat.filemode(TYPE_BITS.get(entry.kind, stat.S_IFREG) | entry.mode)
    return f"{mode} {entry.size:>14} {_moment_of(entry.mtime_ns)} {entry.name}{ending}"
