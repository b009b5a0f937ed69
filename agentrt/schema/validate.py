"""Checking JSON against a schema. Nothing is ever fetched.

fastjsonschema turns a schema into Python source, and knows only draft 7. So it gets only schemas that are plain
draft 7 with harmless names, and `jsonschema` gets the rest.
"""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Callable
from typing import Any

from agentrt._util.text import clip
from agentrt.schema.common import is_common
from agentrt.schema.full import Explain, full_validator
from agentrt.schema.walk import Schema, subschemas

_NOTES = {"title", "description", "default", "examples", "format", "deprecated", "discriminator", "$defs"}
_PLAIN = _NOTES | {
    *("type", "enum", "const", "properties", "required", "additionalProperties", "items", "anyOf", "$ref"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "minItems", "maxItems"),
}
_HARMLESS_NAME = re.compile(r"[A-Za-z0-9_ .-]+")
_PLAIN_REFERENCE = re.compile(r"#/\$defs/\w+", re.ASCII)
_LONGEST_MESSAGE = 600
_MOST_FAULTS = 5


class Invalid(ValueError):
    """A model's answer or arguments do not fit their schema or type. `ResponseFormat.parse` raises it.

    The message says which part of the value is wrong and why, in words that can be sent back to the model.
    """


class Validator:
    """Checks values against one schema. It is compiled on first use, but a bad schema raises `ConfigError` at once.

    `derived` says that agentrt made the schema from type hints. Then it needs no check, unless it has a user's pattern.
    """

    def __init__(self, schema: Schema, *, derived: bool = False) -> None:
        self._schema = schema
        self._fast: Callable[[Any], Any] | None = None
        trusted = derived and not any("pattern" in part for part in subschemas(schema))
        self._full = None if trusted or is_common(schema) else full_validator(schema)

    def accepts(self, value: Any) -> bool:
        """Whether the value passes. One that is too deep or too large to check does not."""
        if self._fast is None:
            self._fast = self._compile()
        try:
            return bool(self._fast(value))
        except (RecursionError, ArithmeticError):
            return False

    def check(self, value: Any, name: str) -> None:
        """Raise `Invalid` unless `value`, which the message calls `name`, passes."""
        if self.accepts(value):
            return
        try:
            explain = self._explainer()
            faults = explain(value, _MOST_FAULTS)
        except (RecursionError, ArithmeticError):
            raise Invalid(f"{name}: nested too deeply, or holds a number that is too large") from None
        reasons = [f"{name}{fault.path}: {clip(fault.reason, _LONGEST_MESSAGE)}" for fault in faults]
        raise Invalid("; ".join(reasons) or f"{name}: does not match the schema")

    def _explainer(self) -> Explain:
        if self._full is None:
            self._full = full_validator(self._schema)
        return self._full

    def _compile(self) -> Callable[[Any], bool]:
        parts = list(subschemas(self._schema))
        # fastjsonschema takes exponential time on a union that refers to itself.
        definitions = list(self._schema.get("$defs", {}).values())
        may_recur = any("$ref" in part for part in subschemas(definitions))
        if not all(map(_is_plain, parts)) or (may_recur and any(map(_is_choice, parts))):
            explain = self._explainer()
            return lambda value: not explain(value, 1)
        return self._compile_plain()

    def _compile_plain(self) -> Callable[[Any], bool]:
        import fastjsonschema

        schema = copy.deepcopy(self._schema)
        for part in subschemas(schema):
            for note in _NOTES - {"$defs"}:
                part.pop(note, None)
            if "const" in part:  # fastjsonschema cannot compile `const` when detailed exceptions are off.
                part["allOf"] = [{"enum": [part.pop("const")]}]
        for part in subschemas(schema):  # A second pass, since a schema may have held only notes.
            if part.get("additionalProperties") == {}:  # Beside `required`, fastjsonschema takes it for false.
                del part["additionalProperties"]
        validate = fastjsonschema.compile(schema, use_default=False, use_formats=False, detailed_exceptions=False)

        def passes(value: Any) -> bool:
            try:
                validate(value)
            except fastjsonschema.JsonSchemaValueException:
                return False
            return True

        return passes


def _is_plain(schema: Schema) -> bool:
    """Whether fastjsonschema can be trusted with this schema. The schemas inside it are not looked at."""
    if not schema.keys() <= _PLAIN:
        return False
    if "$ref" in schema:
        return schema.keys() - _NOTES == {"$ref"} and bool(_PLAIN_REFERENCE.fullmatch(schema["$ref"]))
    if any(isinstance(value, float) and not math.isfinite(value) for key, value in schema.items() if key != "default"):
        return False
    if schema.get("additionalProperties") is False and {*schema.get("required", ())} - {*schema.get("properties", ())}:
        return False  # Nothing can pass it, and fastjsonschema refuses to compile it.
    names = [*schema.get("properties", ()), *schema.get("required", ()), *schema.get("enum", ())]
    if "const" in schema:
        names.append(schema["const"])
    return all(isinstance(name, str) and _HARMLESS_NAME.fullmatch(name) for name in names)


def _is_choice(schema: Schema) -> bool:
    """Whether it is a union with two or more members other than null."""
    members = schema.get("anyOf", ())
    not_null = [member for member in members if not isinstance(member, dict) or member.get("type") != "null"]
    return len(not_null) > 1
