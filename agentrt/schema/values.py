"""Any Python value as plain JSON data, or as text for a model. Only a tool's result can be refused."""

import dataclasses
import datetime
import enum
import math
from collections import deque
from collections.abc import AsyncIterator, ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import attrs

from agentrt._util.jsonio import MAX_DEPTH, dumps, well_formed
from agentrt.core.errors import ConfigError
from agentrt.core.media import Media

_LONGEST_INT_BITS = 14_000  # Python will not print an int of more than 4,300 digits.
_COMPOUND = object()
"""What `_simple` gives for a value that it cannot convert."""
_SCALARS = frozenset({str, bool, type(None)})
_NUMBERS = frozenset({int, float})
_LARGE = 2**63


def to_content(value: object) -> str | tuple[str | Media, ...]:
    """A tool's result, as a model gets it. Raises `ConfigError` if it holds an iterator, which may never end."""
    parts = value if isinstance(value, list | tuple) else (value,)
    if any(isinstance(part, Media) for part in parts) and all(isinstance(part, str | Media) for part in parts):
        return tuple(parts)
    nested: list[Media] = []
    text = to_text(value, nested)
    return (text, *nested) if nested else text


def to_text(value: object, media: list[Media] | None = None) -> str:
    """A string as it is, anything else as JSON. Images and PDFs inside it are numbered, and added to `media`."""
    plain = to_plain(value, media)
    return well_formed(plain) if isinstance(plain, str) else dumps(plain).decode()


def to_plain(value: Any, media: list[Media] | None = None, parents: list[int] | None = None) -> Any:
    """The value as JSON data. What JSON has no form for (NaN, a `Decimal`, a cycle) becomes a string.

    Pass `media` only for a tool's result: it collects the images and PDFs, and an iterator then raises `ConfigError`.
    `parents` is for the recursion, and holds the ids of the containers round `value`.
    """
    kind = type(value)
    if kind is not dict and kind is not list:
        if kind in _SCALARS or (kind in _NUMBERS and -_LARGE < value < _LARGE):
            return value
        if (simple := _simple(value, media)) is not _COMPOUND:
            return simple
    if parents is None:
        parents = []
    elif id(value) in parents or len(parents) > MAX_DEPTH:
        return "..."
    parents.append(id(value))
    try:
        return _open(value, media, parents)
    except ConfigError:
        raise
    except Exception:
        return f"<{kind.__name__}>"
    finally:
        parents.pop()


def _simple(value: object, media: list[Media] | None) -> Any:
    """The plain form of an enum member, a number or a piece of media. For anything else, `_COMPOUND`."""
    if type(value) not in (int, float) and isinstance(value, enum.Enum):
        return to_plain(value.value)
    if isinstance(value, int):
        if value.bit_length() < _LONGEST_INT_BITS:
            return int(value)
        from decimal import Decimal

        return format(Decimal(value), "f")
    if isinstance(value, float):
        if math.isfinite(value):
            return float(value)
        return str(value).replace("nan", "NaN").replace("inf", "Infinity")
    if isinstance(value, Media):
        if media is None:
            media = []
        media.append(value)
        return f"<attachment {len(media)}>"
    return _COMPOUND


def _open(value: Any, media: list[Media] | None, parents: list[int]) -> Any:
    """The plain form of a container or an object. Lists and dicts are the most common, so they come first."""
    if type(value) is list:
        items = []
        for item in value:
            if type(item) in _SCALARS:
                items.append(item)
            else:
                items.append(to_plain(item, media, parents))
        return items
    if type(value) is dict or isinstance(value, Mapping):
        fields = {}
        for key, item in value.items():
            if type(item) not in _SCALARS:
                item = to_plain(item, media, parents)
            if type(key) is not str:
                key = to_text(key)
            fields[key] = item
        return fields
    return _open_object(value, media, parents)


def _open_object(value: Any, media: list[Media] | None, parents: list[int]) -> Any:
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _open(value._asdict(), media, parents)
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return f"<{len(value):,} bytes of binary data>"
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if hasattr(value, "model_dump"):
        return to_plain(value.model_dump(mode="json", by_alias=True), media, parents)
    if dataclasses.is_dataclass(value):
        return _open({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, media, parents)
    if attrs.has(type(value)):
        return _open({field.alias: getattr(value, field.name) for field in attrs.fields(type(value))}, media, parents)
    if isinstance(value, set | frozenset):
        return sorted((to_plain(item, media, parents) for item in value), key=str)
    if hasattr(value, "tolist"):
        return to_plain(value.tolist(), media, parents)
    if isinstance(value, list | tuple | deque | range | KeysView | ValuesView | ItemsView):
        return [to_plain(item, media, parents) for item in value]
    if media is not None and isinstance(value, Iterator | AsyncIterator):
        raise ConfigError(f"a tool's result cannot hold an iterator ({type(value).__name__}); give a list")
    return str(value)
