"""The form that an answer must take."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from typing import Any, Literal, get_args

from attrs import field, frozen

from agentrt._util import digits, imports
from agentrt._util.jsonio import dumps, json_in
from agentrt.core.errors import ConfigError
from agentrt.core.fields import Checked, instance, setting, text
from agentrt.core.messages import KeptOutput
from agentrt.schema import hints
from agentrt.schema.derive import object_schemas, schemas_of
from agentrt.schema.hints import Field
from agentrt.schema.instances import is_data, is_instance
from agentrt.schema.places import Place
from agentrt.schema.validate import Invalid, Validator
from agentrt.schema.values import to_plain, to_text

WRAPPER = "value"
"""The key under which an answer stands if it is not an object."""
_STRUCTURE = "agentrt.schema.structure"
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
        object.__setattr__(self, "_validator", self._new_validator())

    def _new_validator(self) -> Validator:
        if self.schema is None:
            return Validator({"type": "object"}, derived=True)
        return Validator(self.schema)

    def __hash__(self) -> int:
        return hash((self.kind, self.name))

    @property
    def from_types(self) -> bool:
        """Whether a Python type gave the schema."""
        return False

    @property
    def is_wrapped(self) -> bool:
        """Whether the value is asked for as `{"value": ...}`, since hosts take only an object at the root."""
        return False

    async def parse(self, answer: str) -> Any:
        """The value of a model's answer, checked in full. Raises `Invalid`."""
        if self.kind == "text":
            return answer
        value = _parsed(answer)
        self._validator.check(value, "answer")
        return digits.plain(value)

    def render(self, value: Any) -> str:
        """The answer that stands for `value`."""
        if self.kind == "text":
            return to_text(value)
        return dumps(to_plain(value)).decode()

    async def adopt(self, value: Any) -> KeptOutput:
        """Make a value that the application gave the output. Raises `Invalid` if it does not have this form."""
        answer = self.render(value)
        return KeptOutput(await self.parse(answer), answer)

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
    checked_schema: dict[str, Any] = field(repr=False, kw_only=True)
    """What the value must pass, without any wrapper."""
    has_wrapper: bool = field(kw_only=True)

    def _new_validator(self) -> Validator:
        return Validator(self.checked_schema, derived=True)

    @property
    def from_types(self) -> bool:
        return True

    @property
    def is_wrapped(self) -> bool:
        return self.has_wrapper

    async def parse(self, answer: str) -> Any:
        if not _takes_text(self.output_type) or _is_meant_as_json(answer):
            return await self._unwrapped(_parsed(answer))
        try:
            bare = digits.loads_written(answer)  # Such as 42, for `int | str`.
            return await self._structured(answer if isinstance(bare, str) else bare)
        except ValueError:
            return await self._structured(answer)

    async def _unwrapped(self, value: Any) -> Any:
        """A model may leave the wrapper out, or add one. Pydantic would ignore that key, and give only defaults."""
        if not (isinstance(value, dict) and WRAPPER in value):
            return await self._structured(value)
        place = Place.root(self.schema or {})
        has_such_key = (place.key(WRAPPER) if self.is_wrapped else place).key(WRAPPER).is_described
        if len(value) > 1 and self.is_wrapped and not has_such_key:
            raise Invalid(f"answer: it must have no other key than {WRAPPER!r}")
        if len(value) == 1 and (self.is_wrapped or (not has_such_key and isinstance(value[WRAPPER], dict))):
            try:
                return await self._structured(value[WRAPPER])
            except Invalid:
                if not has_such_key:
                    raise
        return await self._structured(value)

    async def _structured(self, value: Any) -> Any:
        self._validator.check(value, "answer")
        structure = await imports.load(_STRUCTURE)
        return structure.structure(value, self.output_type, "answer")

    async def adopt(self, value: Any) -> KeptOutput:
        """A value of the type stays itself, and plain data, such as a dict for a class, is converted."""
        answer = self.render(value)
        if is_instance(value, self.output_type):
            return KeptOutput(value, answer, is_lossy=not await self._reads_back(answer, value))
        converted = await self._structured(to_plain(value))  # First, since its error says what is wrong.
        if not is_data(value):
            raise Invalid(
                f"answer: this {type(value).__name__} is neither of the output type throughout nor plain data"
            )
        return KeptOutput(converted, answer)

    async def _reads_back(self, answer: str, value: Any) -> bool:
        try:
            again = await self.parse(answer)
            has_no_equality = not any("__eq__" in vars(base) for base in type(value).__mro__[:-1])
            return has_no_equality or bool(again == value)
        except Exception:  # `==` may raise too, as it does for arrays.
            return False

    def render(self, value: Any) -> str:
        if self.is_wrapped:
            value = {WRAPPER: value}
        return super().render(value)

    def __eq__(self, other: object) -> bool:
        """The type is ignored. An event's JSON leaves it out, and the event must equal what is read back."""
        return isinstance(other, ResponseFormat) and (other.schema, other.name) == (self.schema, self.name)

    __hash__ = ResponseFormat.__hash__


def _parsed(answer: str) -> Any:
    try:
        return digits.loads_written(json_in(answer))
    except ValueError as error:
        raise Invalid(f"it is not JSON ({error})") from None


def _takes_text(hint: Any) -> bool:
    """Whether the hint is a union that has `str` among its members."""
    hint = hints.bare(hint)
    return hints.is_union(hint) and any(hints.bare(member) is str for member in get_args(hint))


def _is_meant_as_json(answer: str) -> bool:
    """Whether an answer for a union with `str` is an object or an array, even a broken one, and so no plain text.

    After a sentence, a code fence counts only if nothing follows it. Otherwise the model is talking about its JSON.
    """
    if answer.rstrip().endswith("```"):
        answer = json_in(answer)
    return re.match(r"""\s*(\{\s*(["'}]|\w+\s*:|$)|\[\s*[\[{"\]])""", answer) is not None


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
    schemas = schemas_of(output_type)
    shown = schemas.shown
    has_wrapper = shown.get("type") != "object"
    if has_wrapper:
        shown = object_schemas([Field(WRAPPER, output_type, required=True)]).shown
    name = re.sub(r"[^A-Za-z0-9_-]", "_", getattr(output_type, "__name__", "answer"))[:64]
    return _TypedFormat(
        "json_schema", shown, name, output_type=output_type, checked_schema=schemas.checked, has_wrapper=has_wrapper
    )
