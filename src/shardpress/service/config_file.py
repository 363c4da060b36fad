"""Reading a configuration file, so that nothing in it is passed over or misread silently."""

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import dask
import yaml

from shardpress.cluster.dask_internals import config_files_with
from shardpress.display import one_line
from shardpress.errors import UsageError, storage_errors
from shardpress.retry import warn
from shardpress.service.state_folder import NAMESPACE
from shardpress.sizes import MIB, format_size

Key = tuple[str, ...]

MAX_FILE_NBYTES = MIB
MAX_KEYS = 10_000
MAX_DEPTH = 16
ODD_SPACES = {"\t": "it has tabs, so indent with spaces", "\xa0": "it has no-break spaces, so use plain ones"}
# Dask's sections whose keys are the user's own, though they have defaults.
OPEN_SECTIONS = ("bokeh-application", "default-task-durations", "pre-spawn-environ", "ucx")
KEYS_WITHOUT_DEFAULTS = [("logging",), ("distributed", "logging"), ("distributed", "comm", "ucx")]
INTEGER_TAG = "tag:yaml.org,2002:int"
# YAML reads 010 in base 8 and 1:30 in base 60. Those like 007 are the same in base 10.
OTHER_BASE = re.compile(r"[-+]?0[0_]*[1-7]_*[0-7].*|.*:.*")


def canonical(name: object) -> str:
    return str(name).replace("_", "-")


def read_config(path: str, our_keys: list[Key]) -> dict[str, Any]:
    """Read a file of settings, and refuse any key that is neither ours nor Dask's."""
    with storage_errors("read", path), open(path, "rb") as file:
        data = file.read(MAX_FILE_NBYTES + 1)
    if len(data) > MAX_FILE_NBYTES:
        raise UsageError(f"{path!r} is longer than {format_size(MAX_FILE_NBYTES)}, so it is no configuration")
    try:
        document, config = yaml.compose(data, yaml.SafeLoader), yaml.safe_load(data)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        odd = next((hint for text, hint in ODD_SPACES.items() if text.encode() in data), None)
        hint = f"; {odd}" if odd else ""
        raise UsageError(f"{path!r}{line} is not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"{path!r} is not YAML in UTF-8 or UTF-16: {one_line(error)}") from None
    if not isinstance(config, dict | None):
        raise UsageError(f"{path!r} must hold keys, starting with '{NAMESPACE}:'")
    _refuse_misreadings(document, path)
    if not config:
        warn(f"{path!r} holds no settings")

    dask_keys = [key for defaults in dask.config.defaults for key in _keys_of(defaults, ())]
    known = [(NAMESPACE,), *our_keys, *dask_keys, *KEYS_WITHOUT_DEFAULTS]
    closed = {key[:-1] for key in known if not set(key[:-1]) & set(OPEN_SECTIONS)}
    for key in _keys_of(config or {}, ()):
        if key[:-1] in closed and key not in known:
            refuse_unknown(key, known, repr(path))
    return config or {}


def check_dasks_files() -> None:
    """Refuse what Dask has misread of our settings in its own files."""
    for path in config_files_with(NAMESPACE):
        with storage_errors("read", str(path)):
            document: Any = yaml.compose(path.read_bytes(), yaml.SafeLoader)
        document.value = [(name, section) for name, section in document.value if name.value == NAMESPACE]
        _refuse_misreadings(document, str(path))


def _refuse_misreadings(document: yaml.Node | None, path: str) -> None:
    """Refuse two equal keys, of which YAML keeps only the last, and numbers that it reads in another base."""
    seen: set[Key] = set()
    for key, node in _nodes_below(document, ()):
        if len(seen) > MAX_KEYS or len(key) > MAX_DEPTH:
            raise UsageError(f"{path!r} has too many keys, or refers to itself")
        where = f"{path!r}, line {node.start_mark.line + 1} sets {'.'.join(key)}"
        if key in seen:
            raise UsageError(f"{where}, which comes twice")
        if key[0] == NAMESPACE and node.tag == INTEGER_TAG and OTHER_BASE.fullmatch(node.value):
            hint = "write a number with no leading zero or colon"
            raise UsageError(f"{where} to {node.value}, which YAML reads as {yaml.safe_load(node.value)}; {hint}")
        seen.add(key)


def _nodes_below(node: yaml.Node | None, above: Key) -> Iterator[tuple[Key, yaml.Node]]:
    """Yield every value as it was written, with its key. The key of a list's item ends in its index."""
    children = [(name.value, child) for name, child in node.value] if isinstance(node, yaml.MappingNode) else []
    for name, child in enumerate(node.value) if isinstance(node, yaml.SequenceNode) else children:
        yield (key := (*above, canonical(name))), child
        yield from _nodes_below(child, key)


def refuse_unknown(key: Key, known: list[Key], where: str) -> NoReturn:
    """Raise an error that suggests the right key, in case this one is misspelt or at the wrong depth."""
    name = key[-1].lower().rpartition(".")[2]
    siblings = [other for other in known if other[:-1] == key[:-1]]
    ours = [other for other in known if other[0] == NAMESPACE]
    suggestions = [other for other in (*siblings, *ours) if other[-1] == name]
    for candidates in (siblings, ours):
        by_name = {other[-1]: other for other in candidates}
        suggestions += [by_name[match] for match in difflib.get_close_matches(name, by_name, 1)]
    choices = ", ".join(sorted({other[-1] for other in siblings}))
    hint = f"did you mean {'.'.join(suggestions[0])}?" if suggestions else f"the keys there are {choices}"
    raise UsageError(f"unknown key {'.'.join(key)!r} in {where}; {hint}")


def _keys_of(section: Mapping[Any, Any], above: Key) -> Iterator[Key]:
    for name, value in section.items():
        key = (*above, canonical(name))
        if not isinstance(name, str):  # Dask would fail on it
            raise UsageError(f"the key {'.'.join(key)} is no name; write a list as [0, 1], and quote a key like 'no'")
        yield key
        if isinstance(value, Mapping):
            yield from _keys_of(value, key)
