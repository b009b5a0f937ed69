"""The form that an answer must take."""

from __future__ import annotations

import re
from typing import Any, Literal

from attrs import field, frozen

from agentrt.core.errors import ConfigError
from agentrt.core.fields import Settings, instance, setting, text
from agentrt.core.schema.validate import Validator

_KINDS = ("text", "json_object", "json_schema")


@frozen
class ResponseFormat(Settings):
    """Build one with `text()`, `json_object()` or `json_schema()`."""

    kind: Literal["text", "json_object", "json_schema"] = setting(text)
    schema: dict[str, Any] | None = setting(instance(dict, "a JSON Schema"), None, payload=True)
    name: str = setting(text, "answer")
    validator: Validator = field(init=False, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise ConfigError(f"ResponseFormat.kind must be one of {', '.join(_KINDS)}, not {self.kind!r}")
        if (self.schema is None) == (self.kind == "json_schema"):
            raise ConfigError("ResponseFormat.schema goes with the kind json_schema, and with no other")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ConfigError(f"ResponseFormat.name must be 1 to 64 letters, digits, _ or -, not {self.name!r}")
        schema = {"type": "object"} if self.schema is None else self.schema
        object.__setattr__(self, "validator", Validator(schema, derived=self.schema is None))

    def __hash__(self) -> int:
        return hash((self.kind, self.name))

    @classmethod
    def text(cls) -> ResponseFormat:
        return cls("text")

    @classmethod
    def json_object(cls) -> ResponseFormat:
        return cls("json_object")

    @classmethod
    def json_schema(cls, schema: dict[str, Any], name: str = "answer") -> ResponseFormat:
        return cls("json_schema", schema, name)
