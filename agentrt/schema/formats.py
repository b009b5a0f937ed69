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
    """A copy of the schema. It may come as JSON text, which is how a TOML file holds one."""
    try:
        encoded = value if isinstance(value, str) else json.dumps(value)
        schema = json.loads(encoded)
    except (TypeError, ValueError, RecursionError):
        schema = None
    return instance(dict, "a JSON Schema")(schema)


@frozen
class ResponseFormat(Checked):
    """The form that an answer must take, when no Python type describes it. For one that does, use `output_type=`.

    ```python
    from agentrt import Agent, ResponseFormat, RunPolicy
    from agentrt.testing import ScriptedModel

    form = ResponseFormat.json_schema({"type": "object", "required": ["city"]}, name="place")
    agent = Agent(ScriptedModel(['{"city": "Oslo"}']), policy=RunPolicy(default_response_format=form))
    result = await agent.run("Where?")
    assert result.output == {"city": "Oslo"}
    ```

    Build one with `text()`, `json_object()` or `json_schema()`. With a JSON format, a run's output is the parsed value.

    Args:
        kind: `"text"`, `"json_object"` or `"json_schema"`.
        schema: The JSON Schema, for the kind `"json_schema"` and no other.
        name: What the schema is called in the request: 1 to 64 letters, digits, `_` or `-`.

    Raises:
        ConfigError: The arguments break those rules, or the schema is invalid or refers to anything outside itself.
    """

    kind: Literal["text", "json_object", "json_schema"] = setting(text)
    """Whether the answer is any text, any JSON object, or JSON that passes `schema`."""
    schema: dict[str, Any] | None = setting(_schema, None, payload=True)
    """A copy of the JSON Schema that was given. It is `None` unless the kind is `"json_schema"`."""
    name: str = setting(text, "answer")
    """What the schema is called in the request: 1 to 64 letters, digits, `_` or `-`. By default `"answer"`."""
    memo: dict[str, Any] = field(factory=dict, init=False, eq=False, repr=False)
    """Work done on the schema, such as its form for a host. It can always be done again."""
    _validator: Validator = field(init=False, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise ConfigError(f"ResponseFormat.kind must be one of {', '.join(_KINDS)}, not {self.kind!r}")
        has_schema = self.schema is not None
        needs_schema = self.kind == "json_schema"
        if has_schema != needs_schema:
            raise ConfigError("ResponseFormat.schema goes with the kind json_schema, and with no other")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ConfigError(f"ResponseFormat.name must be 1 to 64 letters, digits, _ or -, not {self.name!r}")
        schema = {"type": "object"} if self.schema is None else self.schema
        object.__setattr__(self, "_validator", Validator(schema, derived=not has_schema))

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
        """Any text, which is the output as it stands."""
        return cls("text")

    @classmethod
    def json_object(cls) -> ResponseFormat:
        """Any JSON object. The output is a `dict`."""
        return cls("json_object")

    @classmethod
    def json_schema(cls, schema: dict[str, Any], name: str = "answer") -> ResponseFormat:
        """JSON that passes `schema`, which the request calls `name`. Raises `ConfigError` if either is invalid."""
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
            value = {_WRAPPER: value}  # The model left the wrapper out, and its meaning is still clear.
        self._validator.check(value, "answer")
        structure = await imports.load("agentrt.schema.structure")
        if self.is_wrapped:
            value = value[_WRAPPER]
        return structure.structure(value, self.output_type, "answer")

    def render(self, value: Any) -> str:
        if self.is_wrapped:
            value = {_WRAPPER: value}
        return super().render(value)

    def __eq__(self, other: object) -> bool:
        """The type is ignored. An event's JSON leaves it out, and the event must equal what is read back."""
        return isinstance(other, ResponseFormat) and (other.schema, other.name) == (self.schema, self.name)

    __hash__ = ResponseFormat.__hash__


def _parsed(answer: str) -> Any:
    try:
        return loads_exact(without_fence(answer))
    except ValueError as error:
        raise Invalid(f"it is not JSON ({error})") from None


def format_for(output_type: Any) -> ResponseFormat:
    """The format whose `parse` gives an `output_type`. Raises `ConfigError` if JSON cannot carry that type."""
    try:
        # The repr is part of the cache's key, since `A | B` equals `B | A` and their schemas differ.
        return _format_for(output_type, repr(output_type))
    except (ConfigError, TypeError) as error:
        raise ConfigError(f"output_type: {error}") from None


@lru_cache(maxsize=256)
def _format_for(output_type: Any, _: str) -> ResponseFormat:
    if output_type is str:
        return ResponseFormat.text()
    schema = schema_of(output_type)
    is_wrapped = schema.get("type") != "object"
    if is_wrapped:
        schema = object_schema([Field(_WRAPPER, output_type, required=True)])
    name = re.sub(r"[^A-Za-z0-9_-]", "_", getattr(output_type, "__name__", "answer"))[:64]
    return _TypedFormat("json_schema", schema, name, output_type=output_type, is_wrapped=is_wrapped)
