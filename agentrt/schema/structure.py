"""JSON that has passed its schema, as the Python values that the hints name. Imported on first use."""

from __future__ import annotations

import datetime
import decimal
import enum
import uuid
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Annotated, Any, get_args, get_origin

import cattrs

from agentrt._util import digits
from agentrt._util.text import clip
from agentrt.schema import constraints, hints, numbers
from agentrt.schema.derive import ARRAYS, MAPPINGS, is_fixed_tuple, validator_of
from agentrt.schema.hints import Field
from agentrt.schema.validate import Invalid
from agentrt.schema.values import to_plain

Hook = Callable[[Any, Any], Any]
"""What cattrs calls with a JSON value and a hint, to get the Python value."""

_converter = cattrs.Converter(detailed_validation=False)
_tried: ContextVar[dict[tuple[int, Any], Any]] = ContextVar("tried")


def structure(value: Any, hint: Any, name: str) -> Any:
    """The value as an instance of `hint`. An error calls it `name`.

    Raises `Invalid` if the type itself rejects the value, as a bad date or a class's own check does.
    """
    if type(value) is hint and hint in (str, int, bool):  # Most arguments are already what the function takes.
        return value
    try:
        return _converter.structure(value, hint)
    except Exception as error:
        # A class speaks to the model through ValueError. Any other exception's text may hold secrets.
        if not isinstance(error, ValueError):
            raise Invalid(f"{name}: {type(error).__name__}") from None
        reason = clip(str(error), 1000)
        if isinstance(error, Invalid):  # It starts with the name of a field inside this value.
            raise Invalid(f"{name}.{reason}") from None
        raise Invalid(f"{name}: {reason}") from None


def structure_fields(values: Mapping[str, Any], fields: Mapping[str, Field]) -> dict[str, Any]:
    """The keyword arguments for an object's properties. `fields` are by their names in JSON. Raises `Invalid`."""
    keywords = {fields[key].name: structure(value, fields[key].hint, key) for key, value in values.items()}
    if len(keywords) < len(fields):
        for key, field in fields.items():
            if field.fill is not None and key not in values:
                keywords[field.name] = field.fill()
    return keywords


def _keeps(given: Any, plain: Any) -> bool:
    """Whether `plain`, a structured value's plain form, still has every key, item and digit that was `given`."""
    if isinstance(given, dict) and isinstance(plain, dict):
        return all(key in plain and _keeps(item, plain[key]) for key, item in given.items())
    if isinstance(given, list) and isinstance(plain, list):
        return len(given) == len(plain) and all(map(_keeps, given, plain))
    if isinstance(given, int | float) and type(plain) is float:
        return type(given) is not bool and not digits.is_rounded(given)
    return True


def _record_hook(hint: Any) -> Hook:
    kind = get_origin(hint) or hint
    fields = {field.key: field for field in hints.fields_of(hint)}
    return lambda value, _: kind(**structure_fields(value, fields))


@lru_cache(maxsize=4096)
def _pydantic_union(hint: Any, members: tuple[Any, ...]) -> Any:
    """Unions compare equal in any order, so the members are part of the cache's key."""
    return hints.pydantic_type(hint) if hints.is_pydantic(hint) else None


def _union(value: Any, hint: Any) -> Any:
    members = get_args(hint)
    if type(value) is str and members == (str, type(None)):  # The most common union needs no validator.
        return value
    if (judge := _pydantic_union(hint, members)) is not None:
        return judge.structure(value)
    if type(value) in (int, float, bool, type(None)) and type(value) in members:
        return value
    if type(value) is digits.Written and float in members and decimal.Decimal not in members:
        if not (int in members and digits.is_rounded(value) and value.is_integer()):
            return float(value)
    fitting = [member for member in members if validator_of(member).accepts(value)]
    if len(fitting) == 1:
        return _converter.structure(value, fitting[0])
    if _tried.get(None) is not None:
        return _member_that_loses_least(value, fitting)
    token = _tried.set({})
    try:
        return _member_that_loses_least(value, fitting)
    finally:
        _tried.reset(token)


def _member_that_loses_least(value: Any, members: list[Any]) -> Any:
    """The value as the first member that loses nothing, or else as the first that takes it."""
    error = ValueError("it fits none of the allowed types")
    lossy = []
    for member in members:
        outcome = _try(value, member)
        if isinstance(outcome, ValueError):
            error = outcome
        elif _loses_nothing(value, member, outcome):
            return outcome
        else:
            lossy.append(outcome)
    if not lossy:
        raise error
    return lossy[0]


def _loses_nothing(value: Any, member: Any, structured: Any) -> bool:
    if isinstance(value, dict) and hints.is_pydantic(member):  # It may be written under other names than it is read.
        return bool(hints.pydantic_type(member).has_all_keys(value))
    return _keeps(value, to_plain(structured))


def _try(value: Any, member: Any) -> Any:
    """The value as this member, or its refusal. Each pair is tried once, or nested unions take exponential time."""
    tried = _tried.get()
    key = id(value), member
    if key not in tried or not isinstance(value, dict | list):
        try:
            tried[key] = _converter.structure(value, member)
        except ValueError as refusal:
            tried[key] = refusal
    return tried[key]


def _choice_hook(hint: Any) -> Hook:
    choices = [(to_plain(choice), choice) for choice in get_args(hint) or hint]
    return lambda value, _: next(choice for plain, choice in choices if plain == value)


def _array(value: Any, hint: Any) -> Any:
    kind = ARRAYS[get_origin(hint) or hint]
    arguments = get_args(hint)
    item = arguments[0] if arguments else Any
    return kind([_converter.structure(element, item) for element in value])


def _is_array(hint: Any) -> bool:
    return (get_origin(hint) or hint) in ARRAYS and not is_fixed_tuple(hint)


def _mapping(value: Any, hint: Any) -> Any:
    key_hint, item_hint = get_args(hint) or (str, Any)
    mapping = {
        _converter.structure(key, key_hint): _converter.structure(item, item_hint) for key, item in value.items()
    }
    if len(mapping) < len(value):
        raise ValueError("two of its keys mean the same")
    return mapping


def _pydantic_hook(hint: Any) -> Hook:
    judge = hints.pydantic_type(hint)
    return lambda value, _: judge.structure(value)


def _unwrapping_hook(hint: Any) -> Hook:
    inner = cache(lambda: hints.unwrap(hint))  # Put off until first use, since an alias may refer to itself.
    required: list[constraints.Constraint] = []
    if get_origin(hint) is Annotated:
        required = constraints.constraints_in(get_args(hint)[1:])

    def hook(value: Any, _: Any) -> Any:
        structured = _converter.structure(value, inner())
        constraints.check(structured, required)
        return structured

    return hook


def _integer(value: Any, kind: Any) -> Any:
    """cattrs calls it for the subclasses of `int` too, such as `bool`."""
    return kind(value if type(value) is int else numbers.as_integer(value))


def _untyped(value: Any, _: Any) -> Any:
    return digits.plain(value)


def _is_class(hint: Any, base: type) -> bool:
    return isinstance(hint, type) and issubclass(hint, base)


_converter.register_structure_hook_func(lambda hint: hint in (None, type(None), object, Any), _untyped)
_converter.register_structure_hook_func(_is_array, _array)
_converter.register_structure_hook_func(lambda hint: (get_origin(hint) or hint) in MAPPINGS, _mapping)
_converter.register_structure_hook_factory(hints.is_record, _record_hook)
_converter.register_structure_hook_factory(hints.is_literal, _choice_hook)
_converter.register_structure_hook_factory(lambda hint: _is_class(hint, enum.Enum), _choice_hook)
_converter.register_structure_hook_factory(lambda hint: hints.unwrap(hint) is not hint, _unwrapping_hook)
_converter.register_structure_hook_factory(hints.is_pydantic, _pydantic_hook)
_converter.register_structure_hook_func(hints.is_union, _union)
_converter.register_structure_hook(int, _integer)
_converter.register_structure_hook(float, lambda value, kind: kind(numbers.as_float(value)))
_converter.register_structure_hook(datetime.date, lambda value, kind: kind.fromisoformat(value))
_converter.register_structure_hook(datetime.time, lambda value, kind: kind.fromisoformat(value))
_converter.register_structure_hook(datetime.timedelta, lambda value, kind: kind(seconds=value))
_converter.register_structure_hook(uuid.UUID, lambda value, kind: kind(value))
_converter.register_structure_hook(decimal.Decimal, lambda value, _: numbers.as_decimal(value))
