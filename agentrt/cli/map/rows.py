"""What every kind of input gives, and how a column is found by its name."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

from attrs import frozen

from agentrt import ConfigError

_MOST_NAMES_SHOWN = 20


@frozen
class Row:
    """One row, line or document of the input."""

    place: str
    """Where it is, for an error: such as `reviews.csv, line 7`."""
    fields: list[tuple[str, Any]]
    """Each column's name and value. A name may come twice."""
    name: str | None = None
    """A document's path in its folder."""
    attachment: Path | None = None
    """A file to send after the prompt."""
    media_type: str | None = None
    """The attachment's type."""

    def has(self, column: str) -> bool:
        """Whether `column` names one of the fields, or several."""
        return bool(_values(self.fields, column))

    def value(self, column: str) -> Any:
        """The value in a column. Raises `ConfigError` unless exactly one has that name."""
        values = _values(self.fields, column)
        if not values:
            raise no_column(self.place, column, [name for name, _ in self.fields])
        if len(values) > 1:
            raise ConfigError(f"{self.place}: {len(values)} columns are named {column!r}; rename all but one")
        return values[0]


def folded(name: str) -> str:
    """A column's name without the differences that people do not see or mean: case, padding and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def no_column(place: str, column: str, names: Collection[str]) -> ConfigError:
    """The error for a column that the template or `--key` names, and the input lacks."""
    names = [name for name in names if name.strip()]  # A spreadsheet saves its empty columns too.
    shown = [repr(name[:40]) for name in names[:_MOST_NAMES_SHOWN]]
    if len(names) > len(shown):
        shown.append("...")
    message = f"{place}: there is no column {column!r}; the columns are {', '.join(shown) or 'none'}"
    if not column.isidentifier():
        message += ". For braces that are only text in the template, write {{" + column + "}}"
    return ConfigError(message)


def _values(fields: list[tuple[str, Any]], column: str) -> list[Any]:
    """The values under the exact name, or else under a like one, or else at a path such as `user.name`."""
    if exact := [value for name, value in fields if name == column]:
        return exact
    wanted = folded(column)
    if alike := [value for name, value in fields if folded(name) == wanted]:
        return alike
    outer, dot, inner = column.partition(".")
    if not dot:
        return []
    objects = [value for value in _values(fields, outer) if isinstance(value, dict)]
    return [value for each in objects for value in _values(list(each.items()), inner)]
