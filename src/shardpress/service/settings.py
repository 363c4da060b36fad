"""The service's settings, under `shardpress` in Dask's configuration.

Importing pydantic is slow, so clients and workers import this module only once they have a setting to check.
"""

import dataclasses
import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import dask
from dask.utils import parse_bytes
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    PlainValidator,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    with_config,
)

from shardpress.engine.devices import DEVICE_CHOICES
from shardpress.errors import UsageError
from shardpress.service.config_file import Key, canonical, check_dasks_files, read_config, refuse_unknown
from shardpress.service.state_folder import NAMESPACE, default_state_directory, expanded, is_loopback
from shardpress.sizes import MIB

LOOPBACK = "127.0.0.1"
MAX_PORT = 65535
MAX_WORKERS = 1024
MAX_JOBS = 100_000
MIN_MEMORY_LIMIT = 256 * MIB

_HOST = r"\[[0-9a-fA-F:]+\]|[\w.-]+"
_SECTION = ConfigDict(alias_generator=canonical, extra="forbid")
_FLAG = TypeAdapter(bool)


def _must_be(expected: str) -> WrapValidator:
    """Make the error say what the setting takes, in place of whatever the validators before this one say."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except (ValueError, TypeError, OverflowError):
            raise ValueError(f"must be {expected}, not {reprlib.repr(value)}") from None

    return WrapValidator(validate)


def _word(value: Any) -> str:
    return str(value).strip().lower()


def _whole(value: Any) -> int:
    """Read a whole number from its text, since pydantic would take both `true` and `1.000` for 1."""
    return int(str(value))


def _between(least: int, most: int) -> GetPydanticSchema:
    checks = Field(ge=least, le=most), BeforeValidator(_whole), _must_be(f"a whole number from {least} to {most}")
    return GetPydanticSchema(lambda _, handler: handler(Annotated[int, *checks]))


def _split(value: Any) -> Any:
    """Return the items of a text or a list. A bare number is refused, since it could be a count or an index."""
    items = re.split(r"\s*[,\s]\s*", value.strip()) if isinstance(value, str) else value
    return tuple(items) if isinstance(items, list) else items


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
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
    elif not _FLAG.validate_python(_word(value)):
        return None
    raise ValueError


def _folder(value: Any) -> str:
    """Read a path. pydantic's own type for text would refuse one that is not UTF-8."""
    if "\0" in (path := os.fspath(value)):
        raise ValueError
    return expanded(path)


def _given(values: Any) -> Any:
    """Return a section without its empty values, which mean the default, and with one spelling of its keys."""
    if not isinstance(values, Mapping | None):
        raise ValueError(f"must hold keys, not {reprlib.repr(values)}")
    return {canonical(name): value for name, value in (values or {}).items() if value not in (None, "")}


_Flag = Annotated[bool, BeforeValidator(_word), _must_be("true or false")]
_Device = Annotated[
    str,
    StringConstraints(pattern=f"^({'|'.join(DEVICE_CHOICES)})$"),
    BeforeValidator(_word),
    _must_be(f"one of {', '.join(DEVICE_CHOICES)}"),
]
_Gpu = Annotated[
    str, StringConstraints(strip_whitespace=True, pattern=r"^([0-9]{1,4}|(GPU|MIG)-[\w/-]+)$"), BeforeValidator(str)
]
_Gpus = Annotated[
    tuple[_Gpu, ...],
    Field(min_length=1, strict=True),
    BeforeValidator(_split),
    AfterValidator(_distinct),
    _must_be("a list of distinct GPU indexes or UUIDs, such as [0] or [0, 1]"),
]
_Memory = Annotated[
    int | str, PlainValidator(_memory), _must_be("auto, 0 for no limit, or a size from 256MiB up, such as 8GiB")
]
_Host = Annotated[
    str,
    StringConstraints(strip_whitespace=True, pattern=f"^({_HOST})$"),
    _must_be("a host name or an address, without a port"),
]
_Dashboard = Annotated[str | None, PlainValidator(_dashboard), _must_be("HOST:PORT, a port, or false for no dashboard")]
_Folder = Annotated[str, PlainValidator(_folder), _must_be("a path")]


@with_config(_SECTION)
@dataclass(frozen=True)
class JobLimits:
    history: Annotated[int, _between(0, MAX_JOBS)] = 200
    running: Annotated[int, _between(1, MAX_JOBS)] = 64

    @staticmethod
    def from_dask_config() -> "JobLimits":
        return settings_of("jobs").jobs


@with_config(_SECTION)
@dataclass(frozen=True)
class Settings:
    device: _Device = "auto"
    gpus: _Gpus | None = None
    workers: Annotated[int, _between(1, MAX_WORKERS)] | None = None
    threads_per_worker: Annotated[int, _between(1, MAX_WORKERS)] | None = None
    memory_limit: _Memory = "auto"
    host: _Host = LOOPBACK
    port: Annotated[int, _between(0, MAX_PORT)] = 0
    dashboard_address: _Dashboard = f"{LOOPBACK}:8787"
    state_directory: _Folder = dataclasses.field(default_factory=default_state_directory)
    tls: _Flag = True
    insecure: _Flag = False
    jobs: Annotated[JobLimits, BeforeValidator(_given)] = JobLimits()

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
        """Return the settings as a file would give them."""
        values = {canonical(name): value for name, value in dataclasses.asdict(self).items()}
        return values | {"gpus": self.gpus and list(self.gpus), "dashboard-address": self.dashboard_address or False}


_SETTINGS: TypeAdapter[Settings] = TypeAdapter(Annotated[Settings, BeforeValidator(_given)])


def load_settings(path: str | None) -> Settings:
    """Put the file into Dask's configuration, above its own files and below the environment, and check the result."""
    check_dasks_files()
    in_file = {} if path is None else read_config(path, list(_known_keys(Settings, (NAMESPACE,))))
    dask.config.update(dask.config.config, dask.config.merge(in_file, dask.config.collect(paths=[])))
    return _validated(dask.config.get(NAMESPACE, None))


def settings_of(key: str) -> Settings:
    """Check one key of Dask's configuration, for a process that the others do not concern. They get their defaults."""
    return _validated({key: dask.config.get(f"{NAMESPACE}.{key}", None)})


def _validated(values: object) -> Settings:
    try:
        return _SETTINGS.validate_python(values)
    except ValidationError as errors:
        error = errors.errors()[0]
    key = (NAMESPACE, *map(str, error["loc"]))
    if error["type"] == "unexpected_keyword_argument":
        refuse_unknown(key, list(_known_keys(Settings, (NAMESPACE,))), "Dask's configuration or the environment")
    cause = error["ctx"]["error"]
    raise cause if isinstance(cause, UsageError) else UsageError(f"{'.'.join(key)} {cause}")


def _known_keys(section: type, above: Key) -> Iterator[Key]:
    for field in dataclasses.fields(section):
        yield (key := (*above, canonical(field.name)))
        if dataclasses.is_dataclass(field.default):
            yield from _known_keys(type(field.default), key)
