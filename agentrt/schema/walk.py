"""Finding the schemas inside a schema."""

from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]
"""A JSON Schema, as parsed JSON."""

_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_SCHEMA_VALUES = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "propertyNames", "not", "if"),
    *("additionalProperties", "unevaluatedProperties", "then", "else", "allOf", "anyOf", "oneOf"),
)
_KEYWORDS = frozenset((*_SCHEMA_MAPS, *_SCHEMA_VALUES))


def subschemas(schema: Any) -> Iterator[Schema]:
    """`schema` and every schema inside it."""
    if isinstance(schema, list):
        for item in schema:
            yield from subschemas(item)
    elif isinstance(schema, dict):
        yield schema
        if _KEYWORDS.isdisjoint(schema):  # Most schemas have no schema inside.
            return
        for keyword in _SCHEMA_VALUES:
            if keyword in schema:
                yield from subschemas(schema[keyword])
        for keyword in _SCHEMA_MAPS:
            if isinstance(schema.get(keyword), dict):
                yield from subschemas(list(schema[keyword].values()))
