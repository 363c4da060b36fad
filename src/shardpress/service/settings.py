"""The service's settings, under `shardpress` in Dask's configuration."""

import dataclasses
import os
import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

import dask
from dask.utils import parse_bytes

from shardpress.engine.devices import DEVICE_CHOICES
from shardpress.errors import UsageError
from shardpress.service.config_file import Key, canonical, check_dasks_files, read_config, refuse_unknown
from shardpress.service.state_folder import NAMESPACE, default_state_directory, expanded, is_loopback
from shardpress.sizes import MIB

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
MAX_PORT = 65535
MAX_WORKERS = 1024
MAX_RUNNING_JOBS = 100_000
MAX_HISTORY = 10_000_000
MIN_MEMORY_LIMIT = 256 * MIB

_HOST = r"\[[0-9a-fA-F:]+\]|[\w.-]+"
_GPU = r"[0-9]{1,4}|(GPU|MIG)-[\w/-]+"
_FLAGS = dict.fromkeys(("true", "yes", "on", "t", "y", "1"), True)
_FLAGS |= dict.fromkeys(("false", "no", "off", "f", "n", "0"), False)


class _Takes(NamedTuple):
    """What a setting takes, in the words of its error, and the function that reads it. That raises for all else."""

    expected: str
    read: Callable[[Any], Any]


def _word(value: Any) -> str:
    return str(value).strip().lower()


def _matching(pattern: str, value: Any) -> str:
    if not (isinstance(value, str) and re.fullmatch(pattern, value.strip())):
        raise ValueError
    return value.strip()


def _between(least: int, most: int) -> _Takes:
    def read(value: Any) -> int:
        if not least <= (number := int(str(value))) <= most:  # from its text, so that `true` and `1.5` are refused
            raise ValueError
        return number

    return _Takes(f"a whole number from {least} to {most}", read)


def _gpus(value: Any) -> tuple[str, ...]:
    """Read a text or a list. A bare number is refused, since it could be a count or an index."""
    items = re.split(r"\s*[,\s]\s*", value.strip()) if isinstance(value, str) else value
    names = tuple(_matching(_GPU, str(item)) for item in items) if isinstance(items, list | tuple) else ()
    if not names or len(set(names)) < len(names):
        raise ValueError
    return names


def _memory(value: Any) -> int | str:
    """Read a size as Dask does, for which 4G is 4GB."""
    if (word := _word(value)) in ("auto", "0"):
        return "auto" if word == "auto" else 0
    if (nbytes := parse_bytes(word)) < MIN_MEMORY_LIMIT:
        raise ValueError
    return nbytes


def _dashboard(value: Any) -> str | None:
    """Return HOST:PORT, or None for no dashboard. Dask would take a bare port to mean every interface."""
    if match := re.fullmatch(rf"(?:({_HOST})?:)?([0-9]+)", str(value).strip()):
        if int(match[2]) <= MAX_PORT:
            return f"{match[1] or LOOPBACK}:{match[2]}"
    elif not _FLAGS[_word(value)]:
        return None
    raise ValueError


def _folder(value: Any) -> str:
    if "\0" in (path := os.fspath(value)):
        raise ValueError
    return expanded(path)


_FLAG = _Takes("true or false", lambda value: _FLAGS[_word(value)])
_DEVICE = _Takes(f"one of {', '.join(DEVICE_CHOICES)}", lambda value: _matching("|".join(DEVICE_CHOICES), _word(value)))
_GPUS = _Takes("a list of distinct GPU indexes or UUIDs, such as [0] or [0, 1]", _gpus)
_MEMORY = _Takes("auto, 0 for no limit, or a size from 256MiB up, such as 8GiB", _memory)
_HOST_NAME = _Takes("a host name or an address, without a port", lambda value: _matching(_HOST, value))
_DASHBOARD = _Takes("HOST:PORT, a port, or false for no dashboard", _dashboard)


@dataclass(frozen=True)
class JobLimits:
    history: Annotated[int, _between(0, MAX_HISTORY)] = 10_000
    running: Annotated[int, _between(1, MAX_RUNNING_JOBS)] = 64


@dataclass(frozen=True)
class Settings:
    device: Annotated[str, _DEVICE] = "auto"
    gpus: Annotated[tuple[str, ...] | None, _GPUS] = None
    workers: Annotated[int | None, _between(1, MAX_WORKERS)] = None
    threads_per_worker: Annotated[int | None, _between(1, MAX_WORKERS)] = None
    memory_limit: Annotated[int | str, _MEMORY] = "auto"
    host: Annotated[str, _HOST_NAME] = LOOPBACK
    port: Annotated[int, _between(0, MAX_PORT)] = 0
    dashboard_address: Annotated[str | None, _DASHBOARD] = f"{LOOPBACK}:8787"
    state_directory: Annotated[str, _Takes("a path", _folder)] = field(default_factory=default_state_directory)
    tls: Annotated[bool, _FLAG] = True
    insecure: Annotated[bool, _FLAG] = False
    jobs: JobLimits = JobLimits()

    def __post_init__(self) -> None:
        if self.gpus and self.device == "cpu":
            raise UsageError(f"{NAMESPACE}.gpus is set, but {NAMESPACE}.device is cpu")
        dashboard_host = (self.dashboard_address or f"{LOOPBACK}:").rpartition(":")[0]
        is_local = is_loopback(dashboard_host)
        risks = {
            "tls is false, so whoever reaches the port can run code as you": not self.tls,
            f"host {self.host} is not loopback": not is_loopback(self.host),
            "dashboard-address is not loopback, and its token would travel unencrypted": not is_local,
        }
        for risk, is_taken in risks.items():
            if is_taken and not self.insecure:
                raise UsageError(f"{NAMESPACE}.{risk}; set {NAMESPACE}.insecure to true if you mean it")

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as a file would give them."""
        values = {canonical(name): value for name, value in dataclasses.asdict(self).items()}
        return values | {"gpus": self.gpus and list(self.gpus), "dashboard-address": self.dashboard_address or False}


_KEYS: list[Key] = [(NAMESPACE, canonical(name)) for name in Settings.__annotations__]
_KEYS += [(NAMESPACE, "jobs", name) for name in JobLimits.__annotations__]


def load_settings(path: str | None) -> Settings:
    """Put the file into Dask's configuration, above its own files and below the environment, and check the result."""
    check_dasks_files()
    in_file = {} if path is None else read_config(path, _KEYS)
    dask.config.update(dask.config.config, dask.config.merge(in_file, dask.config.collect(paths=[])))
    return _read(Settings, dask.config.get(NAMESPACE, None), (NAMESPACE,))


def settings_of(key: str) -> Settings:
    """Check one key of Dask's configuration, for a process that the others do not concern. They get their defaults."""
    return _read(Settings, {key: dask.config.get(f"{NAMESPACE}.{key}", None)}, (NAMESPACE,))


def _read(section: type[T], values: object, above: Key) -> T:
    """Check the values of a section. An empty one means the default."""
    if not isinstance(values, Mapping | None):
        raise UsageError(f"{'.'.join(above)} must hold keys, not {reprlib.repr(values)}")
    kinds, found = {canonical(name): kind for name, kind in section.__annotations__.items()}, {}
    for name, value in (values or {}).items():
        key = (*above, canonical(name))
        if value in (None, ""):
            continue
        if key[-1] not in kinds:
            refuse_unknown(key, _KEYS, "Dask's configuration or the environment")
        found[key[-1].replace("-", "_")] = _read_value(kinds[key[-1]], value, key)
    return section(**found)


def _read_value(kind: Any, value: object, key: Key) -> Any:
    if kind is JobLimits:
        return _read(JobLimits, value, key)
    _, (expected, read) = get_args(kind)
    try:
        return read(value)
    except (ValueError, TypeError, OverflowError, KeyError):
        raise UsageError(f"{'.'.join(key)} must be {expected}, not {reprlib.repr(value)}") from None
