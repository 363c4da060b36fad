"""A job's report or error as JSON values, which another release can read."""

import dataclasses
from typing import Any, TypeVar

from shardpress import errors
from shardpress.jobs import reports
from shardpress.jobs.reports import Damage, Difference, LostRange, Report

T = TypeVar("T")

Ending = Report | BaseException

_ITEM_TYPES: dict[str, Any] = {"damage": Damage, "ranges": LostRange}
_ITEM_TYPES |= dict.fromkeys(("skipped", "refused", "differences"), Difference)


def dump_ending(ending: Ending) -> dict[str, Any]:
    """An error is named after the nearest of its classes that every release has."""
    if isinstance(ending, Report):
        return {"report": type(ending).__name__, "fields": _dump_fields(ending)}
    names = (kind.__name__ for kind in type(ending).__mro__ if kind.__module__ == errors.__name__)
    report = getattr(ending, "report", None)
    return {"error": next(names, "ClusterError"), "message": str(ending), "partly": report and dump_ending(report)}


def load_ending(values: dict[str, Any]) -> Ending:
    if "report" in values:
        return _load_fields(getattr(reports, values["report"], Report), values["fields"])
    error: errors.ShardpressError = getattr(errors, values["error"], errors.ShardpressError)(values["message"])
    if isinstance(error, errors.CompileError):  # its log follows the first line
        return errors.CompileError(*values["message"].split("\n", 1))
    if values["partly"] and isinstance(error, errors.PartialError):
        error.report = load_ending(values["partly"])
    return error


def known_fields(kind: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Return the values that the dataclass has fields for. A later release may have written more."""
    return {field.name: values[field.name] for field in dataclasses.fields(kind) if field.name in values}


def _dump_fields(value: object) -> dict[str, Any]:
    """Unlike `asdict` it does not copy lists of names, which may have millions."""
    return {name: list(map(_dump_fields, own)) if name in _ITEM_TYPES else own for name, own in vars(value).items()}


def _load_fields(kind: type[T], values: dict[str, Any]) -> T:
    nested = {
        name: [_load_fields(_ITEM_TYPES[name], item) for item in values[name]] for name in _ITEM_TYPES.keys() & values
    }
    return kind(**known_fields(kind, values | nested))
