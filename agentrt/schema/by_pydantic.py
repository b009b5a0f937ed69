"""Pydantic's models and types are judged by Pydantic. It is imported only when such a type is met.

Two rules are added to its own, since it would change a value in silence: numbers keep their digits, and true is not 1.
"""

from __future__ import annotations

import warnings
from functools import cached_property, lru_cache
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from agentrt._util import digits
from agentrt._util.digits import Written, is_rounded
from agentrt._util.jsonio import dumps
from agentrt.core.errors import ConfigError
from agentrt.schema.hints import Undefined
from agentrt.schema.numbers import LARGEST_EXACT, as_float, as_integer
from agentrt.schema.places import Place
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
        exact = _Exact()
        value = exact.checked(value, self._place)
        try:
            if exact.has_written and self._has_decimal:
                return self._with_digits(value)
            return self._from_json(digits.plain(value) if exact.has_written else value)
        except pydantic.ValidationError as error:
            raise ValueError(_reasons(error)) from None

    def _from_json(self, value: Any) -> Any:
        if self._is_model:
            return self._hint.model_validate_json(dumps(value))
        return self._adapter.validate_json(dumps(value))

    def _with_digits(self, value: Any) -> Any:
        """From JSON, Pydantic reads a number as a float first. From Python it takes its `str`, which has the digits."""
        try:
            return self._hint.model_validate(value) if self._is_model else self._adapter.validate_python(value)
        except pydantic.ValidationError as error:
            if not all(fault["type"].endswith(("_type", "is_instance_of")) for fault in error.errors()):
                raise
        # A strict field takes a date or a `Decimal` only from JSON, where a string of digits is read exactly.
        return self._from_json(_with_decimals_as_text(value, self._place))

    def has_all_keys(self, value: Any) -> bool:
        """Whether the type has a field for every key in this JSON data, so that it would ignore none."""
        return _has_all_keys(value, self._place)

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
        # `model_copy` and assignment check nothing. A dump finds a field of the wrong class, at any depth.
        if not _passes(lambda: value.model_dump(warnings="error")):
            return False
        kind = type(value)
        if _passes(lambda: kind.model_validate(dict(value), by_name=True)):
            return True
        return _passes(lambda: kind.model_validate_json(value.model_dump_json(round_trip=True, by_alias=True)))

    @cached_property
    def _has_decimal(self) -> bool:
        return "'type': 'decimal'" in repr(self._adapter.core_schema)

    @cached_property
    def _place(self) -> Place:
        """Fields are found by alias or by name, since a model may take either."""
        members = []
        definitions: dict[str, Schema] = {}
        for prefix, by_alias in (("alias ", True), ("name ", False)):
            schema = self._adapter.json_schema(
                by_alias=by_alias, ref_template=f"#/$defs/{prefix}{{model}}", schema_generator=_WhatIsRead
            )
            definitions |= {prefix + name: each for name, each in schema.pop("$defs", {}).items()}
            members.append(schema)
        return Place.root({"anyOf": members, "$defs": definitions})


class _WhatIsRead(GenerateJsonSchema):
    """Makes a schema of what the validator reads, which may be more than a model is shown."""

    def generate_inner(self, schema: Any) -> Schema:
        """Without the metadata, no `SkipJsonSchema` or `WithJsonSchema` hides a field's real type."""
        bare: Any = {key: value for key, value in schema.items() if key != "metadata"}
        return super().generate_inner(bare)

    def model_fields_schema(self, schema: Any) -> Schema:
        """Pydantic lists only the first name of an `AliasChoices`."""
        made = super().model_fields_schema(schema)
        for field in schema["fields"].values():
            paths = field.get("validation_alias")
            for path in paths if isinstance(paths, list) else ():
                if isinstance(path, list) and len(path) == 1:
                    made["properties"].setdefault(path[0], self.generate_inner(field))
        return made

    def decimal_schema(self, schema: Any) -> Schema:
        """In Pydantic's own schema, a `Decimal` looks like `float | str`."""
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


class _Exact:
    """One pass over a value, which refuses a number or a boolean that Pydantic would change."""

    has_written = False
    """Whether a `Written` is left in the copy."""

    def checked(self, value: Any, place: Place) -> Any:
        """A copy in which a whole number is an `int` if a float would change it. Raises `ValueError`."""
        kind = type(value)
        if kind is str or value is None:
            return value
        if kind is dict:
            place = place.narrowed(value)
            return {key: self._part(item, place.key(key), key) for key, item in value.items()}
        if kind is list:
            return [self._part(item, place.item(position), position) for position, item in enumerate(value)]
        takes_numbers = not place.types.isdisjoint(("integer", "number", _DECIMAL))
        if kind is bool:
            if takes_numbers and "boolean" not in place.types:
                raise ValueError("it must be a number, not true or false")
            return value
        if "boolean" in place.types and not takes_numbers:
            raise ValueError("it must be true or false, not a number")
        if kind is not Written and abs(value) < LARGEST_EXACT:
            return value
        return self._number(value, place)

    def _part(self, value: Any, place: Place, name: str | int) -> Any:
        try:
            return self.checked(value, place)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    def _number(self, number: Any, place: Place) -> Any:
        types = place.types
        if type(number) is int:
            if "number" in types and types.isdisjoint(("integer", _DECIMAL)):
                as_float(number)
            return number
        rounded = is_rounded(number)
        if "integer" in types and types.isdisjoint(("number", _DECIMAL)) and (rounded or abs(number) >= LARGEST_EXACT):
            return as_integer(number)
        if place.is_described and not types and not rounded:  # `Any` would pass the `Written` itself on.
            return float(number)
        self.has_written = self.has_written or type(number) is Written
        return number


def _with_decimals_as_text(value: Any, place: Place) -> Any:
    if isinstance(value, dict):
        place = place.narrowed(value)
        return {key: _with_decimals_as_text(item, place.key(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_decimals_as_text(item, place.item(position)) for position, item in enumerate(value)]
    if type(value) is not Written:
        return value
    is_decimal = _DECIMAL in place.types and place.types.isdisjoint(("string", "number"))
    may_be_decimal = _DECIMAL in place.types or not place.is_described
    return repr(value) if is_decimal or (may_be_decimal and is_rounded(value)) else float(value)


def _has_all_keys(value: Any, place: Place) -> bool:
    if isinstance(value, dict):
        return all(place.key(key).is_described and _has_all_keys(item, place.key(key)) for key, item in value.items())
    if isinstance(value, list):
        return all(_has_all_keys(item, place.item(position)) for position, item in enumerate(value))
    return True
