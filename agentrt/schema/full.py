"""Any draft of JSON Schema, through `jsonschema`, with the reasons why a value fails."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple

from agentrt.core.errors import ConfigError
from agentrt.schema.walk import Schema, subschemas


class Fault(NamedTuple):
    """One way in which a value fails its schema."""

    path: str
    """Where in the value, such as `.items[0]`. It is empty for the value itself."""
    reason: str
    """What is wrong there, in words for a model."""


class _Failure(NamedTuple):
    """Why a value failed the schema behind a `$ref`."""

    message: str
    path: tuple[str | int, ...]


Explain = Callable[[Any, int], list[Fault]]
"""Takes a value and a number, and gives at most that many faults. It gives none if the value passes."""

_checked: ContextVar[dict[tuple[int, int], _Failure | None]] = ContextVar("checked")
"""What each `$ref` has found during one validation, by the ids of its schema and the value. `None` is a pass."""


def full_validator(schema: Schema) -> Explain:
    """A function that finds a value's faults. Raises `ConfigError` if the schema is invalid or not self-contained."""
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
    # If `$schema` stayed, a `$ref` to the root would switch jsonschema back to its own class, without these keywords.
    schema.pop("$schema", None)
    extend: Any = jsonschema.validators.extend
    keywords = {
        "$ref": _reference_once(kind.VALIDATORS["$ref"]),
        "uniqueItems": _unique_items,
        "multipleOf": _multiple_of,
    }
    validator = extend(kind, keywords)(schema, registry=registry)

    def explain(value: Any, most: int) -> list[Fault]:
        token = _checked.set({})
        try:
            errors = [_deepest(error) for error in islice(validator.iter_errors(value), most)]
        finally:
            _checked.reset(token)
        return [Fault(error.json_path.removeprefix("$"), error.message) for error in errors]

    return explain


def _reference_once(follow: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    """Judge each value against each reference once. Otherwise a union that refers to itself takes exponential time."""
    from jsonschema import ValidationError

    def reference(validator: Any, target: str, value: Any, schema: Schema) -> Iterator[Any]:
        checked = _checked.get()
        key = (id(schema), id(value))
        if key not in checked:
            error = next(follow(validator, target, value, schema), None)
            if error is None:
                checked[key] = None
            else:
                deepest = _deepest(error)
                checked[key] = _Failure(deepest.message, tuple(deepest.absolute_path))
        if (failure := checked[key]) is not None:
            yield ValidationError(failure.message, path=failure.path)

    return reference


def _multiple_of(validator: Any, step: float, value: Any, _schema: Schema) -> Iterator[Any]:
    """`multipleOf`, in exact arithmetic. jsonschema's own divides floats, so to it 19.99 is no multiple of 0.01."""
    from fractions import Fraction

    from jsonschema import ValidationError

    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _unique_items(_validator: Any, wanted: bool, value: Any, _schema: Schema) -> Iterator[Any]:
    """`uniqueItems`, in linear time. jsonschema's own compares every pair of objects."""
    from jsonschema import ValidationError

    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError("it has an item twice")


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    if isinstance(value, bool):
        return str(value).encode()  # Python takes True for 1, and JSON does not.
    plain: Hashable = value
    return plain


def _deepest(error: Any) -> Any:
    """Of a union's failed members, the one that got furthest is most likely the one that was meant."""
    while error.context:
        inner = max(error.context, key=lambda cause: len(cause.path))
        if not inner.path:
            break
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
    """A schema's pattern, which is JavaScript's, as one for `re`.

    `re` lacks `\\p{L}` and `(?<name>`, and its `$` also matches before a final newline.
    """
    in_class = False

    def translate(match: re.Match[str]) -> str:
        nonlocal in_class
        token = match[0]
        if token[:3] in ("\\p{", "\\P{"):
            return _ranges(token) if in_class else f"[{_ranges(token)}]"
        if token == "[":
            in_class = True
        elif token == "]":
            in_class = False
        if in_class:
            return token
        return {"(?<": "(?P<", "$": r"\Z"}.get(token, token)

    return re.sub(r"\\[pP]\{[^}]*\}|\\.|\[|\]|\$|\(\?<(?=\w)", translate, pattern)


@cache
def _ranges(unicode_property: str) -> str:
    """The code points that have a Unicode property, as ranges for a character class."""
    import regex

    try:
        runs = regex.finditer(f"{unicode_property}+", "".join(map(chr, range(0x110000))))
    except regex.error as error:
        raise ValueError(f"{unicode_property}: {error}") from None
    return "".join(f"\\U{run.start():08x}-\\U{run.end() - 1:08x}" for run in runs)
