"""Any draft of JSON Schema, through `jsonschema`, with the reasons why a value fails."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from agentrt.core.errors import ConfigError
from agentrt.schema.walk import Schema, subschemas

Explain = Callable[[Any, int], list[tuple[str, str]]]
"""Gives the path and the reason of at most so many faults in a value."""

_verdicts: ContextVar[dict[tuple[int, int], Any]] = ContextVar("verdicts")


def full_validator(schema: Schema) -> Explain:
    try:
        return _from_json(json.dumps(schema))
    except (RecursionError, TypeError, ValueError, AttributeError) as error:
        raise ConfigError(f"the schema is invalid: {error}") from None


@lru_cache(maxsize=1024)  # Checking a schema takes milliseconds, and a service may build its tools for each run.
def _from_json(text: str) -> Explain:
    import jsonschema
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        schema = _with_python_patterns(json.loads(text))
        kind = _draft(schema)
        kind.check_schema(schema, format_checker=jsonschema.FormatChecker(["regex"]))
        registry: Registry[Any] = Registry()  # It has no way to retrieve anything.
        resolver = registry.resolver_with_root(Resource.from_contents(schema, default_specification=DRAFT202012))
        for part in subschemas(schema):
            for keyword in part.keys() & {"$ref", "$dynamicRef"}:
                resolver.lookup(part[keyword])
            if isinstance(step := part.get("multipleOf"), float) and not math.isfinite(step):
                raise ValueError(f"multipleOf is {step}")
    except jsonschema.SchemaError as error:
        raise ConfigError(f"the schema is invalid at {error.json_path}: {error.message}") from None
    except Unresolvable as error:
        raise ConfigError(f"the schema refers to {error.ref!r}, which is not inside it; nothing is fetched") from None
    schema.pop("$schema", None)  # It would switch back to the class without `_reference_once`.
    extend: Any = jsonschema.validators.extend
    keywords = {
        "$ref": _reference_once(kind.VALIDATORS["$ref"]),
        "uniqueItems": _unique_items,
        "multipleOf": _multiple_of,
    }
    validator = extend(kind, keywords)(schema, registry=registry)

    def explain(value: Any, most: int) -> list[tuple[str, str]]:
        token = _verdicts.set({})
        try:
            errors = [_deepest(error) for error in islice(validator.iter_errors(value), most)]
        finally:
            _verdicts.reset(token)
        return [(error.json_path[1:], error.message) for error in errors]

    return explain


def _reference_once(follow: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    """Judge each value against each reference once. Otherwise a union that refers to itself takes exponential time."""
    from jsonschema import ValidationError

    def reference(validator: Any, target: str, value: Any, schema: Schema) -> Iterator[Any]:
        verdicts, key = _verdicts.get(), (id(schema), id(value))
        if key not in verdicts:
            error = next(follow(validator, target, value, schema), None)
            verdicts[key] = None if error is None else (_deepest(error).message, tuple(_deepest(error).absolute_path))
        if verdicts[key] is not None:
            yield ValidationError(verdicts[key][0], path=verdicts[key][1])

    return reference


def _multiple_of(validator: Any, step: float, value: Any, _schema: Schema) -> Iterator[Any]:
    """jsonschema's own divides floats, so it finds that 19.99 is no multiple of 0.01."""
    from fractions import Fraction

    from jsonschema import ValidationError

    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _unique_items(_validator: Any, wanted: bool, value: Any, _schema: Schema) -> Iterator[Any]:
    """jsonschema's own compares every pair of objects."""
    from jsonschema import ValidationError

    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError("it has an item twice")


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    plain: Hashable = str(value).encode() if isinstance(value, bool) else value  # In JSON, true is not 1.
    return plain


def _deepest(error: Any) -> Any:
    """Of a union's failed members, the one that got furthest is most likely the one that was meant."""
    while error.context and (inner := max(error.context, key=lambda cause: len(cause.path))).path:
        error = inner
    return error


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
    for part in subschemas(schema):
        if isinstance(part.get("pattern"), str):
            part["pattern"] = _python_pattern(part["pattern"])
        if isinstance(part.get("patternProperties"), dict):
            part["patternProperties"] = {_python_pattern(key): item for key, item in part["patternProperties"].items()}
    return schema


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
