"""Reading a configuration file, so that no key in it is passed over silently."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import dask
import distributed  # noqa: F401  (its defaults are among the known keys)
import yaml

from shardpress.display import one_line
from shardpress.errors import UsageError, storage_errors
from shardpress.retry import warn
from shardpress.sizes import MIB, format_size

Key = tuple[str, ...]

NAMESPACE = "shardpress"
MAX_FILE_NBYTES = MIB
MAX_KEYS = 10_000
MAX_DEPTH = 16
ODD_SPACES = {"\t": "it has tabs, so indent with spaces", "\xa0": "it has no-break spaces, so use plain ones"}
# Dask's sections whose keys are the user's own, though they have defaults.
OPEN_SECTIONS = ("bokeh-application", "default-task-durations", "pre-spawn-environ", "ucx")
KEYS_WITHOUT_DEFAULTS = [("logging",), ("distributed", "logging"), ("distributed", "comm", "ucx")]


def canonical(name: object) -> str:
    return str(name).replace("_", "-")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if canonical(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} comes twice", problem_mark=key.start_mark)
            seen.add(canonical(key.value))
        return super().construct_mapping(node, deep)


def read_config(path: str, our_keys: list[Key]) -> dict[str, Any]:
    """Dask's own keys may be there too."""
    with storage_errors("read", path), open(path, "rb") as file:
        data = file.read(MAX_FILE_NBYTES + 1)
    if len(data) > MAX_FILE_NBYTES:
        raise UsageError(f"{path!r} is longer than {format_size(MAX_FILE_NBYTES)}, so it is no configuration")
    try:
        config = yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        odd = next((hint for text, hint in ODD_SPACES.items() if text.encode() in data), None)
        hint = f"; {odd}" if odd else ""
        raise UsageError(f"{path!r}{line} is not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"{path!r} is not YAML in UTF-8 or UTF-16: {one_line(error)}") from None
    if not isinstance(config, dict | None):
        raise UsageError(f"{path!r} must hold keys, starting with '{NAMESPACE}:'")

    if not config:
        warn(f"{path!r} holds no settings")

    dask_keys = [key for defaults in dask.config.defaults for key in _keys_of(defaults, ())]
    known = [(NAMESPACE,), *our_keys, *dask_keys, *KEYS_WITHOUT_DEFAULTS]
    closed = {key[:-1] for key in known if not set(key[:-1]) & set(OPEN_SECTIONS)}
    for count, key in enumerate(_keys_of(config or {}, ())):
        if key[:-1] in closed and key not in known:
            refuse_unknown(key, known, repr(path))
        if count > MAX_KEYS or len(key) > MAX_DEPTH:
            raise UsageError(f"{path!r} has too many keys, or refers to itself")
    return config or {}


def refuse_unknown(key: Key, known: list[Key], where: str) -> NoReturn:
    """It may be misspelt, or at the wrong depth."""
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
        yield (key := (*above, canonical(name)))
        if isinstance(value, Mapping):
            yield from _keys_of(value, key)
