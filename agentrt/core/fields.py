"""Classes whose fields check and convert their values, and the checks themselves.

A field is checked when its object is built, so code, files and per-run overrides all pass the same checks and get the
same messages.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Self

import attrs

from agentrt._util.text import likeness, nearest_first
from agentrt.core.errors import ConfigError
from agentrt.core.value import Value

_LIKELY_TYPO = 0.6

Check = Callable[[Any], Any]
"""Returns the value to keep, or raises `ValueError` with what the value must be."""


class Checked(Value):
    """The base of an attrs class whose fields are made with `setting`. A misspelt keyword is a `ConfigError`."""

    __slots__ = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        check_keys(cls.__name__, kwargs, settable(cls))
        return super().__new__(cls)

    def _as_changes(self) -> Self | Mapping[str, Any]:
        """What this object means as a change to settings. By default it replaces the whole group."""
        return self


def field_values(group: Checked) -> dict[str, Any]:
    """The keywords that would build `group` again."""
    return {name: getattr(group, name) for name in settable(type(group))}


def settable(kind: type) -> dict[str, Any]:
    """By name, the fields of the attrs class `kind` that its constructor takes."""
    return {field.name: field for field in attrs.fields(kind) if field.init}


def check_keys(owner: str, keys: Iterable[object], known: Collection[str], hint: str = "") -> None:
    """Raise `ConfigError` for the first key that is not `known`, naming the nearest one that is."""
    for key in keys:
        if key not in known:
            raise ConfigError(f"{owner} has no setting {key!r}{_advice(key, known)} {hint}".strip())


def _advice(key: object, known: Collection[str]) -> str:
    """The end of the sentence that refuses `key`: the likely spelling if there is one, and the known keys."""
    nearest, *others = nearest_first(key, known)
    if likeness(key, nearest) < _LIKELY_TYPO:
        return f". It has {', '.join(known)}."
    advice = f"; did you mean {nearest!r}?"
    if others:
        advice += f" The others are {', '.join(others)}."
    return advice


def checked(name: str, check: Check, value: Any, *, payload: bool = False) -> Any:
    """What `check` makes of `value`. Raises a `ConfigError` that says what the setting `name` must be."""
    try:
        return check(value)
    except ValueError as wanted:
        raise ConfigError(f"{name} must be {wanted}, not {_shown(value, payload)}") from None


def _shown(value: Any, payload: bool) -> str:
    """A wrong value, for an error. Only scalars and lists of them are quoted, since an object may hold a secret."""
    items: Iterable[Any] = [value]
    if isinstance(value, list | tuple) and not payload:
        items = value
    if all(isinstance(item, str | float | int | None) for item in items):
        return repr(value)[:80]
    return f"a {type(value).__name__}"


def setting(check: Check, default: Any = attrs.NOTHING, *, payload: bool = False) -> Any:
    """A field whose values pass `check`. One whose default is `None` also takes `None`.

    A `payload` is left out of the object's `repr`.
    """
    if default is None:
        check = optional(check)
    metadata = {"check": check, "payload": payload}
    return attrs.field(default=default, converter=_CHECKED, repr=not payload, metadata=metadata)


def _converted(value: Any, owner: Any, field: Any) -> Any:
    name = f"{type(owner).__name__}.{field.name}"
    return checked(name, field.metadata["check"], value, payload=field.metadata["payload"])


# Every setting shares it, since making a converter is slow enough to show in a cold start.
_CHECKED = attrs.Converter(_converted, takes_self=True, takes_field=True)


def optional(check: Check) -> Check:
    """A check that takes `None`, and passes anything else to `check`."""
    return lambda value: None if value is None else check(value)


def instance(kind: Any, wanted: str) -> Check:
    """A check for an instance of `kind`. `wanted` describes one, for the error."""

    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise ValueError(wanted)
        return value

    return check


flag = instance(bool, "true or false")
"""The check for `True` or `False`."""
text = instance(str, "text")
"""The check for a string."""
function = instance(Callable, "a function")
"""The check for anything that can be called."""


def integer(minimum: int) -> Check:
    """A check for an integer of at least `minimum`. A float such as 3.0 becomes one, and a bool is refused."""

    def check(value: Any) -> int:
        if type(value) is float and value.is_integer():  # As spreadsheets and some JSON writers give it.
            value = int(value)
        if type(value) is not int or value < minimum:
            raise ValueError(f"a whole number, {minimum} or more")
        return value

    return check


def number(minimum: float, *, above: bool = False) -> Check:
    """A check for a finite int or float of at least `minimum` or, with `above`, of more than that."""
    wanted = f"a number above {minimum}" if above else f"a number, {minimum} or more"

    def check(value: Any) -> Any:
        if type(value) not in (int, float) or not minimum <= value < 1e300:
            raise ValueError(wanted)
        if above and value == minimum:
            raise ValueError(wanted)
        return value

    return check


positive = number(0, above=True)
"""The check for a number above zero."""


def one_of(*choices: str) -> Check:
    """A check for exactly one of these strings."""

    def check(value: Any) -> Any:
        if value not in choices:
            raise ValueError("one of " + ", ".join(choices))
        return value

    return check


def member(kind: type[enum.Enum]) -> Check:
    """A check for a member of the enum `kind`, which also takes its name in any letter case."""

    def check(value: Any) -> enum.Enum:
        if isinstance(value, kind):
            return value
        if isinstance(value, str) and (name := value.strip().upper()) in kind.__members__:
            return kind[name]
        raise ValueError("one of " + ", ".join(nearest_first(value, map(str.lower, kind.__members__))))

    return check


def group(kind: type[Checked]) -> Check:
    """A check for an instance of `kind`, which also builds one from a mapping of its fields."""

    def check(value: Any) -> Any:
        if isinstance(value, Mapping):
            return build(kind, value)
        if not isinstance(value, kind):
            raise ValueError(f"a {kind.__name__}, or a mapping of its fields")
        return value

    return check


def build(kind: type[Checked], fields: Mapping[str, Any]) -> Any:
    """An instance of `kind` with these fields. An unknown, missing or wrong one is a `ConfigError`."""
    known = settable(kind)
    check_keys(kind.__name__, fields, known)
    for name, field in known.items():
        if field.default is attrs.NOTHING and name not in fields:
            raise ConfigError(f"{kind.__name__} needs {name!r}")
    return kind(**fields)
