"""The rows of a JSON Lines file."""

from __future__ import annotations

import json
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

from agentrt import ConfigError
from agentrt.cli.map.files import lines_of
from agentrt.cli.map.rows import Row


def rows(path: Path, encoding: str | None) -> Iterator[Row]:
    """A row for each line that is not blank. Raises `ConfigError` at the first that is not a JSON object."""
    for number, line in enumerate(lines_of(path, encoding), 1):
        if line.strip():
            place = f"{path}, line {number}"
            yield Row(place, list(_object(line.rstrip(), place).items()))


def _object(line: str, place: str) -> dict[str, Any]:
    rule = "JSON Lines has one object on each line"
    if line.lstrip().startswith("["):
        raise ConfigError(f"{place}: this is a JSON array, and {rule}; jq -c '.[]' converts a file that is one array")
    if line.strip() == "{":
        raise ConfigError(f"{place}: this object has several lines, and {rule}; jq -c . converts such a file")
    try:
        value = json.loads(line, object_pairs_hook=_without_repeats, parse_float=_number)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{place}, character {error.colno}: it is not JSON ({error.msg}); {rule}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{place}: {error}") from None
    if not isinstance(value, dict):
        raise ConfigError(f'{place}: this is not an object such as {{"text": "..."}}, and {rule}')
    return value


def _number(text: str) -> float | Decimal:
    """A float if it would print as the file has it. Otherwise the prompt would lose digits."""
    if repr(float(text)) == text:
        return float(text)
    try:
        return Decimal(text)
    except InvalidOperation:
        raise ValueError("a number's exponent is too long") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f"an object has {name!r} twice")
        members[name] = value
    return members
