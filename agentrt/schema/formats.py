"""The form that an answer must take."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from typing import Any, Literal

from attrs import field, frozen

from agentrt._util import imports
from agentrt._util.jsonio import dumps, loads_exact, without_fence
from agentrt.core.errors import ConfigError
from agentrt.core.fields import Checked, instance, setting, text
from agentrt.schema.derive import object_schema, schema_of
from agentrt.schema.hints import Field
from agentrt.schema.validate import Invalid, Validator
from agentrt.schema.values import to_plain, to_text

_WRAPPER = "value"
_KINDS = ("text", "json_object", "json_schema")


def _schema(value: Any) -> Any:
    try:  # A copy; or the JSON text as which TOML holds a schema.
        schema = json.loads(value if isinstance(value, str) else json.dumps(value))
    except (TypeError, ValueError, RecursionError):
        schema = None
    return instance(dict, "a JSON Schema")(schema)


@frozen
class ResponseFormat(Checked):
    """Build one with `text()`, `json_object()` or `json_schema()`."""

    kind: Literal["text", "json_object", "json_schema"] = setting(text)
    schema: dict[str, Any] | None = setting(_schema, None, payload=True)
    name: str = setting(text, "answer")
    memo: dict[str, Any] = field(factory=dict, init=False, eq=False, repr=False)
    """Work done on the schema, such as its form for a host. It can always be done again."""
    _validator: Validator = field(init=False, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise ConfigError(f"ResponseFormat.kind must be one of {', '.join(_KINDS)}, not {self.kind!r}")
        if (self.schema is None) == (self.kind == "json_schema"):
            raise ConfigError("ResponseFormat.schema goes with the kind json_schema, and with no other")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ConfigError(f"ResponseFormat.name must be 1 to 64 letters, digits, _ or -, not {self.name!r}")
        schema = {"type": "object"} if self.schema is None else self.schema
        object.__setattr__(self, "_validator", Validator(schema, derived=self.schema is None))

    def __hash__(self) -> int:
        return hash((self.kind, self.name))

    @property
    def from_types(self) -> bool:
        """Whether a Python type gave the schema."""
        return False

    async def parse(self, answer: str) -> Any:
        """The value of a model's answer, checked in full. Raises `Invalid`."""
        if self.kind == "text":
            return answer
        value = _parsed(answer)
        self._validator.check(value, "answer")
        return value

    def render(self, value: Any) -> str:
        """The answer that `parse` reads as `value`."""
        if self.kind == "text":
            return to_text(value)
        return dumps(to_plain(value)).decode()

    @classmethod
    def text(cls) -> ResponseFormat:
        return cls("text")

    @classmethod
    def json_object(cls) -> ResponseFormat:
        return cls("json_object")

    @classmethod
    def json_schema(cls, schema: dict[str, Any], name: str = "answer") -> ResponseFormat:
        return cls("json_schema", schema, name)


@frozen(eq=False)
class _TypedFormat(ResponseFormat):
    """The format of an `output_type`."""

    output_type: Any = field(repr=False, kw_only=True)
    is_wrapped: bool = field(kw_only=True)
    """The value stands inside an object, since hosts take nothing else at the root."""

    @property
    def from_types(self) -> bool:
        return True

    async def parse(self, answer: str) -> Any:
        value = _parsed(answer)
        if self.is_wrapped and not self._validator.accepts(value) and self._validator.accepts({_WRAPPER: value}):
            value = {_WRAPPER: value}  # The bare value is just as clear.
        self._validator.check(value, "answer")
        structure = await imports.load("agentrt.schema.structure")
        return structure.structure(value[_WRAPPER] if self.is_wrapped else value, self.output_type, "answer")

    def render(self, value: Any) -> str:
        return super().render({_WRAPPER: value} if self.is_wrapped else value)

    def __eq__(self, other: object) -> bool:
        """Its type is not part of an event's JSON, so it equals the plain format that is read back from there."""
        return isinstance(other, ResponseFormat) and (other.schema, other.name) == (self.schema, self.name)

    __hash__ = ResponseFormat.__hash__


def _parsed(answer: str) -> Any:
    try:
        return loads_exact(without_fence(answer))
    except ValueError as error:
        raise Invalid(f"it is not JSON ({error})") from None


def format_for(output_type: Any) -> ResponseFormat:
    """The format whose `parse` gives an `output_type`."""
    try:
        return _format_for(output_type, repr(output_type))  # Unions in different orders are equal but for their repr.
    except (ConfigError, TypeError) as error:
        raise ConfigError(f"output_type: {error}") from None


@lru_cache(maxsize=256)
def _format_for(output_type: Any, _: str) -> ResponseFormat:
    if output_type is str:
        return ResponseFormat.text()
    schema = schema_of(output_type)
    is_wrapped = schema.get("type") != "object"
    if is_wrapped:
        schema = object_schema([Field(_WRAPPER, output_type, True)])
    name = re.sub(r"[^A-Za-z0-9_-]", "_", getattr(output_type, "__name__", "answer"))[:64]
    return _TypedFormat("json_schema", schema, name, output_type=output_type, is_wrapped=is_wrapped)
