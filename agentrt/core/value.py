"""Equality, hashing and `repr` for frozen classes, written once.

attrs would generate and compile the three for each class, which takes a twentieth of a cold start.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

import attrs


class Value:
    """The base of a class that is made with `@frozen(eq=False, repr=False)`, and is equal by its fields.

    The two flags only keep attrs from writing its own methods. A field may turn `eq`, `hash` or `repr` off.
    """

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        kind: Any = type(self)
        compared = _compared(kind)
        return compared(self) == compared(other)

    def __hash__(self) -> int:
        kind: Any = type(self)
        return hash(_hashed(kind)(self))

    def __repr__(self) -> str:
        kind: Any = type(self)
        shown = [f"{field.name}={getattr(self, field.name)!r}" for field in attrs.fields(kind) if field.repr]
        return f"{kind.__name__}({', '.join(shown)})"


@cache
def _compared(kind: type) -> Callable[[object], tuple[object, ...]]:
    return attrgetter("__class__", *(field.name for field in attrs.fields(kind) if field.eq))


@cache
def _hashed(kind: type) -> Callable[[object], tuple[object, ...]]:
    return attrgetter("__class__", *(field.name for field in attrs.fields(kind) if field.eq and field.hash is None))
