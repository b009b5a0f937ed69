"""Checking JSON against a schema. Nothing is ever fetched.

fastjsonschema turns a schema into Python source, and knows only draft 7. So it gets only schemas that are plain
draft 7 with harmless names, and `jsonschema` gets the rest.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from agentrt.core.errors import ConfigError
from agentrt.core.render import clip

Schema = dict[str, Any]

_NOTES = {"title", "description", "default", "examples", "format", "deprecated", "discriminator", "$defs"}
_PLAIN = _NOTES | {
    *("type", "enum", "const", "properties", "required", "additionalProperties", "items", "anyOf", "$ref"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "minItems", "maxItems"),
}
_HARMLESS_NAME = re.compile(r"[A-Za-z0-9_ .-]+")
_PLAIN_REFERENCE = re.compile(r"#/\$defs/\w+", re.ASCII)
_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_SCHEMA_VALUES = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "propertyNames", "not", "if"),
    *("additionalProperties", "unevaluatedProperties", "then", "else", "allOf", "anyOf", "oneOf"),
)
_LONGEST_MESSAGE = 600


class Invalid(ValueError):
    """The message says which part of the value is wrong and why, in words for a model."""


def subschemas(schema: Any) -> Iterator[Schema]:
    """`schema` and every schema inside it."""
    if isinstance(schema, list):
        for item in schema:
            yield from subschemas(item)
    elif isinstance(schema, dict):
        yield schema
        for keyword in _SCHEMA_VALUES:
            yield from subschemas(schema.get(keyword))
        for keyword in _SCHEMA_MAPS:
            if isinstance(schema.get(keyword), dict):
                yield from subschemas(list(schema[keyword].values()))


class Validator:
    """Compiled on first use. A schema that was not `derived` from type hints is itself checked at once."""

    def __init__(self, schema: Schema, *, derived: bool = False) -> None:
        self._schema = schema
        self._fast: Callable[[Any], Any] | None = None
        self._full = None if derived else _full_validator(schema)

    def accepts(self, value: Any) -> bool:
        if self._fast is None:
            self._fast = self._compile()
        try:
            return bool(self._fast(value))
        except RecursionError:
            return False

    def check(self, value: Any, name: str) -> None:
        """Raise `Invalid` unless `value`, which the message calls `name`, passes."""
        if self.accepts(value):
            return
        from jsonschema.exceptions import best_match

        try:
            errors = [
                best_match([error]) for error, _ in zip(self._explainer().iter_errors(value), range(5), strict=False)
            ]
        except RecursionError:
            raise Invalid(f"{name}: nested too deeply") from None
        reasons = [f"{name}{error.json_path[1:]}: {clip(error.message, _LONGEST_MESSAGE)}" for error in errors]
        raise Invalid("; ".join(reasons) or f"{name}: does not match the schema")

    def _explainer(self) -> Any:
        self._full = self._full or _full_validator(self._schema)
        return self._full

    def _compile(self) -> Callable[[Any], bool]:
        if not all(map(_is_plain, subschemas(self._schema))):
            is_valid: Callable[[Any], bool] = self._explainer().is_valid
            return is_valid
        import fastjsonschema

        schema = copy.deepcopy(self._schema)
        for part in subschemas(schema):
            for note in _NOTES - {"$defs"}:
                part.pop(note, None)
        validate = fastjsonschema.compile(schema, use_default=False, use_formats=False, detailed_exceptions=False)

        def passes(value: Any) -> bool:
            try:
                validate(value)
            except fastjsonschema.JsonSchemaValueException:
                return False
            return True

        return passes


def _is_plain(schema: Schema) -> bool:
    if not schema.keys() <= _PLAIN:
        return False
    if "$ref" in schema:
        return schema.keys() - _NOTES == {"$ref"} and bool(_PLAIN_REFERENCE.fullmatch(schema["$ref"]))
    # fastjsonschema takes `true` for 1 in an enum, and anything in a property named `$ref` for a reference.
    choices = [*schema.get("enum", ()), *([schema["const"]] if "const" in schema else ())]
    names = [*schema.get("properties", ()), *schema.get("required", ()), *choices]
    return all(isinstance(name, str) and _HARMLESS_NAME.fullmatch(name) for name in names)


def _full_validator(schema: Schema) -> Any:
    import jsonschema
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        schema = _with_python_patterns(schema)
        kind = _draft(schema)
        kind.check_schema(schema, format_checker=jsonschema.FormatChecker(["regex"]))
        registry: Registry[Any] = Registry()  # It has no way to retrieve anything.
        resolver = registry.resolver_with_root(Resource.from_contents(schema, default_specification=DRAFT202012))
        for part in subschemas(schema):
            if "$ref" in part:
                resolver.lookup(part["$ref"])
    except jsonschema.SchemaError as error:
        raise ConfigError(f"the schema is invalid at {error.json_path}: {error.message}") from None
    except Unresolvable as error:
        raise ConfigError(f"the schema refers to {error.ref!r}, which is not inside it; nothing is fetched") from None
    except (RecursionError, TypeError, ValueError, AttributeError) as error:
        raise ConfigError(f"the schema is invalid: {error}") from None
    return kind(schema, registry=registry)


def _draft(schema: Schema) -> Any:
    import jsonschema

    # Without `$schema` the draft is 2020-12, unless the schema uses a form that only an older one has.
    parts = list(subschemas(schema))
    default: Any = jsonschema.Draft202012Validator
    if any(isinstance(part.get("items"), list) or "dependencies" in part for part in parts):
        default = jsonschema.Draft7Validator
    if any(isinstance(part.get(bound), bool) for part in parts for bound in ("exclusiveMinimum", "exclusiveMaximum")):
        default = jsonschema.Draft4Validator
    return jsonschema.validators.validator_for(schema, default)


def _with_python_patterns(schema: Schema) -> Schema:
    import json

    copied: Schema = json.loads(json.dumps(schema, allow_nan=False))
    for part in subschemas(copied):
        if isinstance(part.get("pattern"), str):
            part["pattern"] = _python_pattern(part["pattern"])
        if isinstance(part.get("patternProperties"), dict):
            part["patternProperties"] = {_python_pattern(key): item for key, item in part["patternProperties"].items()}
    return copied


def _python_pattern(pattern: str) -> str:
    """Schemas use JavaScript's patterns, where `re` lacks `\\p{L}` and `(?<name>`, and lets `$` pass a newline."""
    in_class = False

    def translate(match: re.Match[str]) -> str:
        nonlocal in_class
        token = match[0]
        if token[:3] in ("\\p{", "\\P{"):
            return _ranges(token) if in_class else f"[{_ranges(token)}]"
        in_class = token == "[" or (in_class and token != "]")
        return token if in_class else {"(?<": "(?P<", "$": r"\Z"}.get(token, token)

    return re.sub(r"\\[pP]\{[^}]*\}|\\.|\[|\]|\$|\(\?<(?=\w)", translate, pattern)


@cache
def _ranges(unicode_property: str) -> str:
    import regex

    try:
        runs = regex.finditer(f"{unicode_property}+", "".join(map(chr, range(0x110000))))
    except regex.error as error:
        raise ValueError(f"{unicode_property}: {error}") from None
    return "".join(f"\\U{run.start():08x}-\\U{run.end() - 1:08x}" for run in runs)
