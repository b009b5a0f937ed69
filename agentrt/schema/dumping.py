"""The JSON form of a Pydantic model.

Pydantic writes the model, so its aliases, exclusions, serializers and masks hold. The parts that it would refuse or
quietly change are first boxed, in a copy, and it hands those back through its `fallback`.
"""

import copy
import dataclasses
import datetime
import math
from collections.abc import Callable, Iterator
from typing import Any

from agentrt.schema.scalars import Plain

_SCALARS = frozenset({str, int, float, bool, type(None), datetime.datetime, datetime.date})


def from_model(model: Any, plain: Plain) -> Any:
    """The model's fields, as it writes them in JSON."""
    boxed = model if _is_flat(model) else _Boxing(_would_change, spare=_is_declared_float).apply(model)
    if boxed is model:
        try:
            return plain(model.model_dump(mode="json", by_alias=True))
        except (ValueError, TypeError):
            pass  # Some field has no JSON form that Pydantic knows.
    boxed = _Boxing(_is_binary, spare=_can_write).apply(boxed)
    failures = []

    def convert(part: Any) -> Any:
        try:
            return plain(part.value if isinstance(part, _Box) else part)
        except Exception as error:
            failures.append(error)  # Pydantic would wrap it, and hide which type was at fault.
            return None

    data = boxed.model_dump(mode="json", by_alias=True, fallback=convert, warnings=False)
    if failures:
        raise failures[0]
    return plain(data)


class _Box:
    """A value in a form that Pydantic does not know."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        raise TypeError("a field's own serializer was given a value that it cannot write whole")


class _Boxing:
    """Copies a model with a box round each part that `wanted` picks. What needs no box is not copied."""

    def __init__(self, wanted: Callable[[Any], bool], spare: Callable[[Any, str], bool] | None = None) -> None:
        self._wanted = wanted
        self._spare = spare
        """Given a model and a name, says whether to leave that field as it is."""
        self._parents: set[int] = set()

    def apply(self, value: Any) -> Any:
        """The copy, or `value` itself if nothing in it is picked."""
        if id(value) in self._parents:
            return value
        self._parents.add(id(value))
        result = self._boxed(value)
        self._parents.remove(id(value))
        return result

    def _boxed(self, value: Any) -> Any:
        kind = type(value)
        if hasattr(kind, "__pydantic_fields_set__"):
            return self._model(value)
        if self._wanted(value):
            return _Box(value)
        if isinstance(value, dict):
            changes = self._changes(value.items())
            return {**value, **changes} if changes else value
        if kind in (list, tuple, set, frozenset):
            changes = self._changes(enumerate(value))
            return kind(changes.get(place, item) for place, item in enumerate(value)) if changes else value
        if dataclasses.is_dataclass(kind):
            return self._dataclass(value)
        return value

    def _model(self, model: Any) -> Any:
        changes = self._changes(vars(model).items())
        if model.__pydantic_extra__:
            changes |= self._changes(model.__pydantic_extra__.items())
        if self._spare is not None:
            changes = {name: item for name, item in changes.items() if not self._spare(model, name)}
        return model.model_copy(update=changes) if changes else model

    def _dataclass(self, value: Any) -> Any:
        changes = self._changes((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
        if changes:
            value = copy.copy(value)
            for name, item in changes.items():
                object.__setattr__(value, name, item)
        return value

    def _changes(self, items: Any) -> dict[Any, Any]:
        changes = {}
        for key, item in items:
            if (type(item) not in _SCALARS or _is_not_finite(item)) and (boxed := self.apply(item)) is not item:
                changes[key] = boxed
        return changes


def _is_flat(model: Any) -> bool:
    """Whether the fields are only scalars and lists of them. Most models' are, and need no search."""
    for item in vars(model).values():
        kind = type(item)
        if kind is list:
            kinds = set(map(type, item))
            if not kinds <= _SCALARS or (float in kinds and any(map(_is_not_finite, item))):
                return False
        elif kind not in _SCALARS or (kind is float and not math.isfinite(item)):
            return False
    return not getattr(model, "__pydantic_extra__", None)


def _would_change(value: Any) -> bool:
    """Whether Pydantic would merge the value's keys, drop nanoseconds, misread `NaT` or NaN, or drain an iterator."""
    if _is_not_finite(value):
        return True
    if isinstance(value, dict):
        others = [str(key) for key in value if not isinstance(key, str)]
        return any(key in value or key.lower() in value for key in others)
    if isinstance(value, datetime.datetime):
        return getattr(value, "nanosecond", 0) != 0  # That of `NaT` is NaN.
    if isinstance(value, datetime.timedelta):
        return getattr(value, "nanoseconds", 0) != 0
    # A field that is declared as an `Iterable` holds Pydantic's own iterator, which is its to read.
    return isinstance(value, Iterator) and type(value).__name__ != "ValidatorIterator"


def _is_not_finite(value: Any) -> bool:
    return type(value) is float and not math.isfinite(value)


def _is_declared_float(model: Any, name: str) -> bool:
    """Such a field keeps its NaN, and may have a serializer that needs the number. Under `Any` it would be null."""
    field = type(model).model_fields.get(name)
    return field is not None and field.annotation in (float, float | None)


def _is_binary(value: Any) -> bool:
    return isinstance(value, bytes | bytearray) and not value.isascii()


def _can_write(model: Any, name: str) -> bool:
    """Whether the model has a way of its own, such as base64, to write the bytes in this field."""
    try:
        model.model_dump(mode="json", include={name}, fallback=lambda part: None, warnings=False)
    except ValueError:
        return False
    return True
