"""Any Python value as plain JSON data, or as text for a model.

`to_content` is for a tool's result, and gives the value whole or raises. `to_plain` and `to_text` are for showing and
recording a value, and never raise.
"""

import math
from typing import Any, TypeVar

from agentrt._util.jsonio import MAX_DEPTH, dumps, well_formed
from agentrt.core.errors import ConfigError
from agentrt.core.media import Media
from agentrt.schema.objects import NoForm, converter_for

T = TypeVar("T")

_SCALARS = frozenset({str, bool, type(None)})
_LARGE = 2**63


class UnusableResult(ConfigError):
    """A result cannot be given whole to a model. `type_name` and `reason` say why, and hold none of its data."""

    def __init__(self, type_name: str, reason: str) -> None:
        super().__init__(type_name, reason)
        self.type_name = type_name
        self.reason = reason

    def __str__(self) -> str:
        return f"a tool's result cannot hold this {self.type_name}: {self.reason}"


def to_content(value: object) -> str | tuple[str | Media, ...]:
    """A tool's result, as a model gets it. Raises `UnusableResult` if any part of it would be lost."""
    if type(value) is str:
        return well_formed(value)
    parts = value if isinstance(value, list | tuple) else (value,)
    if all(isinstance(part, str | Media) for part in parts) and any(isinstance(part, Media) for part in parts):
        return tuple(parts)
    walk = _Walk(strict=True)
    text = _as_text(walk.plain(value))
    return (text, *walk.media) if walk.media else text


def to_text(value: object) -> str:
    """A string as it is, and anything else as the JSON of `to_plain`."""
    return _as_text(to_plain(value))


def to_plain(value: Any) -> Any:
    """The value as JSON data. What JSON has no form for (NaN, a `Decimal`, a cycle) becomes a string."""
    if type(value) in _SCALARS:
        return value
    return _Walk(strict=False).plain(value)


def _as_text(plain: Any) -> str:
    return well_formed(plain) if isinstance(plain, str) else dumps(plain).decode()


class _Walk:
    """The conversion of one value. Where a part would be lost, a strict walk raises and any other puts a stand-in."""

    __slots__ = ("_parents", "_strict", "media")

    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._parents: list[int] = []
        """The ids of the containers round the value that is being converted."""
        self.media: list[Media] = []
        """The images and PDFs that were found, in the order of their numbers."""

    def plain(self, value: Any) -> Any:
        """The JSON data for the value, or for any part of it."""
        kind = type(value)
        if kind in _SCALARS:
            return value
        parents = self._parents
        if id(value) in parents:
            return self._lose(value, "it contains itself", "...")
        if len(parents) > MAX_DEPTH and kind is not int and kind is not float:
            return self._lose(value, f"it is nested deeper than {MAX_DEPTH} levels", "...")
        parents.append(id(value))
        try:
            if kind is dict:
                return self._dict(value)
            if kind is list:
                return self._list(value)
            return self._object(value)
        except UnusableResult:
            raise
        except Exception as error:
            if self._strict:
                raise UnusableResult(kind.__name__, f"converting it raised {type(error).__name__}") from error
            return f"<{kind.__name__}>"
        finally:
            parents.pop()

    # Most of a large result is strings and numbers, so the next two loops take those without a call.

    def _list(self, value: list[Any]) -> list[Any]:
        items = []
        for item in value:
            kind = type(item)
            if kind in _SCALARS or (kind is int and abs(item) < _LARGE) or (kind is float and math.isfinite(item)):
                items.append(item)
            else:
                items.append(self.plain(item))
        return items

    def _dict(self, value: dict[Any, Any]) -> dict[str, Any]:
        fields = {}
        for key, item in value.items():
            if type(key) is not str:
                key = _as_text(self.plain(key))
            kind = type(item)
            if kind in _SCALARS or (kind is int and abs(item) < _LARGE) or (kind is float and math.isfinite(item)):
                fields[key] = item
            else:
                fields[key] = self.plain(item)
        if len(fields) < len(value):
            return self._lose(value, "two of its keys are the same in JSON", fields)
        return fields

    def _object(self, value: Any) -> Any:
        if isinstance(value, Media):
            self.media.append(value)
            return f"<attachment {len(self.media)}>"
        convert = converter_for(value.__class__)
        try:
            return convert(value, self.plain)
        except NoForm as error:
            self._lose(value, str(error), None)
            return str(value)

    def _lose(self, value: object, reason: str, stand_in: T) -> T:
        if self._strict:
            raise UnusableResult(type(value).__name__, reason) from None
        return stand_in
