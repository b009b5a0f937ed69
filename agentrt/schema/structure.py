"""JSON that has passed its schema, as the Python values that the hints name. Imported on first use."""

from __future__ import annotations

import datetime
import decimal
import enum
import uuid
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, get_args, get_origin

import cattrs

from agentrt._util.jsonio import dumps
from agentrt._util.text import clip
from agentrt.schema import constraints, hints
from agentrt.schema.derive import ARRAYS, schema_of
from agentrt.schema.validate import Invalid, Validator
from agentrt.schema.values import to_plain

Hook = Callable[[Any, Any], Any]
"""What cattrs calls with a JSON value and a hint, to get the Python value."""

_converter = cattrs.Converter(detailed_validation=False)


def structure(value: Any, hint: Any, name: str) -> Any:
    """The value as an instance of `hint`. An error calls it `name`.

    Raises `Invalid` if the type itself rejects the value, as a bad date or a class's own check does.
    """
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


def structure_fields(values: Mapping[str, Any], field_hints: Mapping[str, Any]) -> dict[str, Any]:
    """Each value as the type that `field_hints` has under its name. Raises `Invalid`."""
    return {name: structure(value, field_hints[name], name) for name, value in values.items()}


def _record_hook(hint: Any) -> Hook:
    kind = get_origin(hint) or hint
    field_hints = {field.name: field.hint for field in hints.fields_of(hint)}
    return lambda value, _: kind(**structure_fields(value, field_hints))


@cache
def _validator(hint: Any) -> Validator:
    return Validator(schema_of(hint), derived=True)


def _union(value: Any, hint: Any) -> Any:
    """The first member that takes the value. Unions compare equal in any order, so nothing is cached by union."""
    if type(value) in (int, float, bool, type(None)) and type(value) in get_args(hint):
        return value
    error = ValueError("it fits none of the allowed types")
    for member in get_args(hint):
        if _validator(member).accepts(value):
            try:
                return _converter.structure(value, member)
            except ValueError as refusal:
                error = refusal
    raise error


def _choice_hook(hint: Any) -> Hook:
    choices = [(to_plain(choice), choice) for choice in get_args(hint) or hint]
    return lambda value, _: next(choice for plain, choice in choices if plain == value)


def _array(value: Any, hint: Any) -> Any:
    kind = ARRAYS[get_origin(hint) or hint]
    arguments = get_args(hint)
    item = arguments[0] if arguments else Any
    return kind([_converter.structure(element, item) for element in value])


def _pydantic_hook(hint: Any) -> Hook:
    validate = hints.pydantic_method(hint, "validate_json")
    return lambda value, _: validate(dumps(value))


def _decimal(value: Any, _: Any) -> decimal.Decimal:
    try:
        number = decimal.Decimal(str(value))
        if number.is_finite():
            return number
    except decimal.InvalidOperation:
        pass
    raise ValueError("not a decimal number")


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


def _is_class(hint: Any, base: type) -> bool:
    return isinstance(hint, type) and issubclass(hint, base)


_converter.register_structure_hook_func(lambda hint: hint in (None, type(None), object), lambda value, _: value)
_converter.register_structure_hook_func(lambda hint: (get_origin(hint) or hint) in ARRAYS.keys() - {tuple}, _array)
_converter.register_structure_hook_factory(hints.is_record, _record_hook)
_converter.register_structure_hook_func(hints.is_union, _union)
_converter.register_structure_hook_factory(hints.is_literal, _choice_hook)
_converter.register_structure_hook_factory(lambda hint: _is_class(hint, enum.Enum), _choice_hook)
_converter.register_structure_hook_factory(lambda hint: hints.unwrap(hint) is not hint, _unwrapping_hook)
_converter.register_structure_hook_factory(hints.is_pydantic, _pydantic_hook)
_converter.register_structure_hook(datetime.date, lambda value, kind: kind.fromisoformat(value))
_converter.register_structure_hook(datetime.time, lambda value, kind: kind.fromisoformat(value))
_converter.register_structure_hook(datetime.timedelta, lambda value, kind: kind(seconds=value))
_converter.register_structure_hook(uuid.UUID, lambda value, kind: kind(value))
_converter.register_structure_hook(decimal.Decimal, _decimal)
