"""Pydantic's models and types are judged by Pydantic. It is imported only when such a type is met.

Two rules are added to its own, since it would change a value in silence: numbers keep their digits, and true is not 1.
"""

from __future__ import annotations

import warnings
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from agentrt._util.digits import Written, is_rounded
from agentrt._util.jsonio import dumps
from agentrt.core.errors import ConfigError
from agentrt.schema.hints import Undefined
from agentrt.schema.numbers import LARGEST_EXACT, as_float, as_integer
from agentrt.schema.places import Place
from agentrt.schema.values import to_plain
from agentrt.schema.walk import Schema

_DECIMAL = "decimal"
_MOST_FAULTS = 5


class PydanticType:
    """One hint, with Pydantic's validator for it."""

    def __init__(self, hint: Any) -> None:
        self._hint = hint
        self._is_model = isinstance(hint, type) and issubclass(hint, pydantic.BaseModel)
        with warnings.catch_warnings():
            # It warns that a `Field`'s alias and default have no effect here. `hints.with_field_info` applies them.
            warnings.filterwarnings("ignore", message="The '.*' attribute with value")
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(hint)
        if self._is_model:
            hint.model_rebuild()  # It raises if a class that the model refers to is still undefined.

    def schema(self, ref_template: str) -> Schema:
        """The schema for a model to read. A Pydantic model may override how it is made."""
        derive = self._hint.model_json_schema if self._is_model else self._adapter.json_schema
        schema: Schema = derive(ref_template=ref_template)
        return schema

    def structure(self, value: Any) -> Any:
        """The Python value for plain JSON data. Raises `ValueError`."""
        text = dumps(_kept_exact(value, self._place))
        try:
            if self._is_model:
                return self._hint.model_validate_json(text)
            return self._adapter.validate_json(text)
        except pydantic.ValidationError as error:
            raise ValueError(_reasons(error)) from None

    def is_instance(self, value: Any) -> bool:
        """Whether a Python value is a valid one of this type as it stands."""
        try:
            validated = self._adapter.validate_python(value, strict=True)
            if validated is not value and validated != value:  # Even strictly, it makes a model of a dict.
                return False
        except Exception:
            return False
        if not isinstance(value, pydantic.BaseModel):
            return True
        # `model_copy` and assignment check nothing, so the fields are checked here, as Python values or as JSON.
        if _passes(lambda: type(value).model_validate(dict(value), by_name=True)):
            return True
        return _passes(lambda: type(value).model_validate_json(dumps(to_plain(value))))

    @cached_property
    def _place(self) -> Place:
        """Fields are found by alias or by name, since a model may take either."""
        members = []
        definitions: dict[str, Schema] = {}
        for prefix, by_alias in (("alias ", True), ("name ", False)):
            schema = self._adapter.json_schema(
                by_alias=by_alias, ref_template=f"#/$defs/{prefix}{{model}}", schema_generator=_MarksDecimals
            )
            definitions |= {prefix + name: each for name, each in schema.pop("$defs", {}).items()}
            members.append(schema)
        return Place.root({"anyOf": members, "$defs": definitions})


class _MarksDecimals(GenerateJsonSchema):
    """In Pydantic's own schema, a `Decimal` looks like `float | str`."""

    def decimal_schema(self, schema: Any) -> Schema:
        return {"type": _DECIMAL}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def emit_warning(self, kind: Any, detail: str) -> None:
        """Any warning has been given for the schema that the model reads."""


def pydantic_type(hint: Any) -> PydanticType:
    """Raises `ConfigError` if Pydantic cannot take the hint, and `Undefined` if it cannot yet."""
    try:
        return _pydantic_type(hint, repr(hint))  # `A | B` equals `B | A`, and a tie goes to the first.
    except Exception as error:
        kind = Undefined if isinstance(error, NameError) else ConfigError
        raise kind(f"Pydantic cannot take {getattr(hint, '__name__', hint)}: {error}") from None


@lru_cache(maxsize=1024)
def _pydantic_type(hint: Any, _: str) -> PydanticType:
    return PydanticType(hint)


def _passes(validate: Any) -> bool:
    try:
        validate()
    except Exception:  # A user's validator may raise anything for a value that it does not expect.
        return False
    return True


def _reasons(error: pydantic.ValidationError) -> str:
    reasons = []
    for fault in error.errors(include_url=False)[:_MOST_FAULTS]:
        where = ".".join(map(str, fault["loc"]))
        reasons.append(f"{where}: {fault['msg']}" if where else fault["msg"])
    return "; ".join(reasons)


def _kept_exact(value: Any, place: Place) -> Any:
    """The value in a form that Pydantic reads with no change to a number or a boolean. Raises `ValueError`."""
    kind = type(value)
    if kind is str or value is None:
        return value
    if kind is dict:
        return {key: _part_kept_exact(item, place.key(key), key) for key, item in value.items()}
    if kind is list:
        return [_part_kept_exact(item, place.item(position), position) for position, item in enumerate(value)]
    takes_numbers = not place.types.isdisjoint(("integer", "number", _DECIMAL))
    if kind is bool:
        if takes_numbers and "boolean" not in place.types:
            raise ValueError("it must be a number, not true or false")
        return value
    if "boolean" in place.types and not takes_numbers:
        raise ValueError("it must be true or false, not a number")
    return _number_kept_exact(value, place)


def _part_kept_exact(value: Any, place: Place, name: str | int) -> Any:
    try:
        return _kept_exact(value, place)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _number_kept_exact(number: Any, place: Place) -> Any:
    """Pydantic reads a JSON number as a float first, and a string of digits exactly."""
    types = place.types
    if type(number) is not Written and abs(number) < LARGEST_EXACT:
        return number
    if type(number) is int:
        if "number" in types and types.isdisjoint(("integer", _DECIMAL)):
            as_float(number)
        return number
    rounded = is_rounded(number)
    if _DECIMAL in types and (rounded or "string" not in types):
        return str(Decimal(repr(number)))
    if "integer" in types and "number" not in types and (rounded or abs(number) >= LARGEST_EXACT):
        return as_integer(number)
    if rounded and not place.is_described:  # A validator may move it to a `Decimal` field.
        return repr(number)
    return float(number)
