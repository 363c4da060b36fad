"""Flags that take KEY=VALUE."""

import json
from typing import Any

from shardpress.errors import UsageError


def parse_attrs(pairs: list[str] | None) -> dict[str, str]:
    attrs: dict[str, str] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise UsageError(f"--attr takes KEY=VALUE, not {pair!r}")
        if attrs.setdefault(key, value) != value:
            raise UsageError(f"--attr gives {key!r} two values")
    return attrs


def parse_by_variable(words: list[str] | None, flag: str) -> dict[Any, float] | None:
    """Parse NAME=NUMBER pairs. A bare number is for all other variables, whose key is `...`."""
    numbers: dict[Any, float] = {}
    for word in words or []:
        name, equals, text = word.rpartition("=")
        try:
            number = float(text)
        except ValueError:
            raise UsageError(f"{flag} takes a number or NAME=NUMBER, not {word!r}") from None
        if (key := name if equals else ...) in numbers:
            raise UsageError(f"{flag} is given twice for {repr(name) if equals else 'all variables'}")
        numbers[key] = number
    return numbers or None


def parse_storage_options(pairs: list[str] | None) -> dict[str, Any]:
    """Parse KEY=VALUE pairs, where dots nest keys. No error quotes a value, which may be a secret."""
    options: dict[str, Any] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise UsageError("--storage-option takes KEY=VALUE")
        *outer, last = key.split(".")
        section = options
        for name in outer:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                raise UsageError(f"--storage-option gives {name!r} both a value and keys")
        section[last] = _option_value(key, value)
    return options


def _option_value(key: str, value: str) -> object:
    """Read a boolean or a JSON object. Digits stay text, since they may be a password."""
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    try:
        return json.loads(value) if value.startswith("{") else value
    except ValueError:
        raise UsageError(f"the value of --storage-option {key} starts like JSON, but is not") from None
