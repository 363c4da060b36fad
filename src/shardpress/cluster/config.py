"""The service's settings, under `shardpress` in Dask's configuration."""

import dataclasses
import ipaddress
import os
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import dask
from dask.utils import parse_bytes

from shardpress.cluster.config_file import NAMESPACE, Key, canonical, read_config, refuse_unknown
from shardpress.engine.engine import DEVICE_CHOICES
from shardpress.errors import UsageError

LOOPBACK = "127.0.0.1"
MAX_PORT = 65535
MAX_WORKERS = 1024
MAX_JOBS = 100_000

_HOST = r"\[[0-9a-fA-F:]+\]|[\w.-]+"
_GPU = re.compile(r"\d{1,4}|(GPU|MIG)-[\w/-]+", re.ASCII)


def _count(least: int, most: int) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        number = int(value) if isinstance(value, str) and re.fullmatch(r" *[0-9]{1,9} *", value) else value
        if type(number) is not int or not least <= number <= most:
            raise ValueError(f"a whole number from {least} to {most}")
        return number

    return parse


def _flag(value: Any) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise ValueError("true or false")
    return str(value).lower() == "true"


def _device(value: Any) -> str:
    if str(value).lower() not in DEVICE_CHOICES:
        raise ValueError(f"one of {', '.join(DEVICE_CHOICES)}")
    return str(value).lower()


def _gpus(value: Any) -> tuple[str, ...]:
    """A bare number could be a count or an index."""
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else []
    names = tuple(str(item).strip() for item in items)
    if not (names and all(map(_GPU.fullmatch, names)) and len(set(names)) == len(names)):
        raise ValueError("a list of distinct GPU indexes or UUIDs, such as [0] or [0, 1]")
    return names


def _memory(value: Any) -> int | str:
    with suppress(ValueError, AttributeError):
        if value == "auto" or (type(value) in (int, str) and (parse_bytes(value) >= 1 << 28 or value == 0)):
            return "auto" if value == "auto" else parse_bytes(value)
    raise ValueError("auto, 0 for no limit, or a size from 256MiB up, such as 8GiB")


def _host(value: Any) -> str:
    if not (isinstance(value, str) and re.fullmatch(_HOST, value)):
        raise ValueError("a host name or an address, without a port")
    return value


def _dashboard(value: Any) -> str | None:
    """Dask would take a bare port to mean every interface."""
    if value is False:
        return None
    match = re.fullmatch(rf"(?:({_HOST})?:)?([0-9]{{1,5}})", str(value))
    if not match or int(match[2]) > MAX_PORT:
        raise ValueError("HOST:PORT, a port, or false for no dashboard")
    return f"{match[1] or LOOPBACK}:{match[2]}"


def _folder(value: Any) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("a path")
    return os.path.abspath(os.path.expanduser(os.path.expandvars(value)))


def _default_state_directory() -> str:
    return _folder(os.path.join(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "shardpress"))


def _setting(parse: Callable[[Any], Any], **default: Any) -> Any:
    return dataclasses.field(metadata={"parse": parse}, **default)


@dataclass(frozen=True)
class JobLimits:
    history: int = _setting(_count(0, MAX_JOBS), default=200)
    running: int = _setting(_count(1, MAX_JOBS), default=64)

    @classmethod
    def parse(cls, values: object) -> Self:
        return cls(**_parse_section(cls, (NAMESPACE, "jobs"), values))

    @classmethod
    def from_dask_config(cls) -> Self:
        return cls.parse(dask.config.get(f"{NAMESPACE}.jobs", None))


@dataclass(frozen=True)
class Settings:
    device: str = _setting(_device, default="auto")
    gpus: tuple[str, ...] | None = _setting(_gpus, default=None)
    workers: int | None = _setting(_count(1, MAX_WORKERS), default=None)
    threads_per_worker: int | None = _setting(_count(1, MAX_WORKERS), default=None)
    memory_limit: int | str = _setting(_memory, default="auto")
    host: str = _setting(_host, default=LOOPBACK)
    port: int = _setting(_count(0, MAX_PORT), default=0)
    dashboard_address: str | None = _setting(_dashboard, default=f"{LOOPBACK}:8787")
    state_directory: str = _setting(_folder, default_factory=_default_state_directory)
    tls: bool = _setting(_flag, default=True)
    insecure: bool = _setting(_flag, default=False)
    jobs: JobLimits = dataclasses.field(default=JobLimits(), metadata={"parse": JobLimits.parse})

    def __post_init__(self) -> None:
        if self.gpus and self.device == "cpu":
            raise UsageError(f"{NAMESPACE}.gpus is set, but {NAMESPACE}.device is cpu")
        dashboard_host = (self.dashboard_address or f"{LOOPBACK}:").rpartition(":")[0]
        risks = {
            "tls is false, so whoever reaches the port can run code as you": not self.tls,
            f"host {self.host} is not loopback": not is_loopback(self.host),
            "dashboard-address is not loopback, and has no password": not is_loopback(dashboard_host),
        }
        for risk, is_taken in risks.items():
            if is_taken and not self.insecure:
                raise UsageError(f"{NAMESPACE}.{risk}; set {NAMESPACE}.insecure to true if you mean it")

    def to_dict(self) -> dict[str, Any]:
        """As in a file."""
        values = {canonical(name): value for name, value in dataclasses.asdict(self).items()}
        return values | {"gpus": self.gpus and list(self.gpus), "dashboard-address": self.dashboard_address or False}


def load_settings(path: str | None) -> Settings:
    """Also puts the file into Dask's configuration: above Dask's own files, and below the environment."""
    in_file = {} if path is None else read_config(path, list(_known_keys(Settings, (NAMESPACE,))))
    dask.config.update(dask.config.config, dask.config.merge(in_file, dask.config.collect_env()))
    return Settings(**_parse_section(Settings, (NAMESPACE,), dask.config.get(NAMESPACE, None)))


def state_directory() -> str:
    """For clients, whom the service's other settings do not concern."""
    chosen = {"state-directory": dask.config.get(f"{NAMESPACE}.state-directory", None)}
    return Settings(**_parse_section(Settings, (NAMESPACE,), chosen)).state_directory


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _known_keys(section: type, above: Key) -> Iterator[Key]:
    for field in dataclasses.fields(section):
        yield (key := (*above, canonical(field.name)))
        if dataclasses.is_dataclass(field.default):
            yield from _known_keys(type(field.default), key)


def _parse_section(section: type, above: Key, values: object) -> dict[str, Any]:
    """A null is the default, as in Dask."""
    if not isinstance(values, Mapping | None):
        raise UsageError(f"{'.'.join(above)} must hold keys, not {reprlib.repr(values)}")
    fields = {canonical(field.name): field for field in dataclasses.fields(section)}
    parsed = {}
    for name, value in (values or {}).items():
        key = (*above, canonical(name))
        if key[-1] not in fields:
            refuse_unknown(key, list(_known_keys(Settings, (NAMESPACE,))), "Dask's configuration or the environment")
        try:
            if value is not None:
                parsed[fields[key[-1]].name] = fields[key[-1]].metadata["parse"](value)
        except UsageError:
            raise
        except ValueError as expected:
            raise UsageError(f"{'.'.join(key)} must be {expected}, not {reprlib.repr(value)}") from None
    return parsed
