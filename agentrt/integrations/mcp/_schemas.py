"""Mending the schemas that servers really send. A mistake is mended only if it has one meaning.

Any other mistake stays as it is, for the check of the schema to find.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from agentrt.schema.walk import Schema, subschemas

_SPELLINGS = {
    "string": ("string", "str"),
    "integer": ("integer", "int", "long", "int32", "int64"),
    "number": ("number", "float", "double"),
    "boolean": ("boolean", "bool"),
    "array": ("array", "list", "tuple"),
    "object": ("object", "dict", "map"),
    "null": ("null", "none", "nonetype"),
}
_TYPES = {spelling: kind for kind, spellings in _SPELLINGS.items() for spelling in spellings}
_ANY_TYPE = ("any", "")
_MAY_BE_NULL = ("const", "default")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_COMBINERS = ("anyOf", "oneOf", "allOf")
_NUMBERS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
)
_FLAGS = ("additionalProperties", "uniqueItems", "deprecated", "readOnly", "writeOnly", "nullable")
_JSON_NUMBER = r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?"


def mended(listed: Any) -> Any:
    """A copy of a tool's `inputSchema`, in valid JSON Schema as far as its meaning is clear."""
    if isinstance(listed, str):
        with suppress(ValueError):  # It was encoded twice.
            listed = json.loads(listed)
    if listed is True:
        listed = {}
    root = _as_schema(json.loads(json.dumps(listed)))
    if not isinstance(root, dict):
        return root
    for part in subschemas(root):  # Outer parts first, so that the walk enters what has just become a schema.
        _drop_empty_keywords(part)
        _unquote(part)
        _lift_misplaced_required(part)
        _mend_inner_schemas(part)
        _mend_type(part)
        _mend_required(part)
        _mend_bounds(part)
        _mend_notes(part)
    _drop_wrong_draft(root)
    if isinstance(root.get("type"), list) and "object" in root["type"]:
        del root["type"]  # Arguments are always an object.
    return {"type": "object", **root}


def _as_schema(value: Any) -> Any:
    """The schema that a value stands for, where a schema is expected."""
    if value is None or value == []:  # PHP writes an empty object as an empty list.
        return {}
    if isinstance(value, str):
        return {"type": value}
    return value


def _drop_empty_keywords(part: Schema) -> None:
    """Many serialisers write a field that was never set as null, or as an empty list."""
    for keyword, value in list(part.items()):
        is_unset = value is None and keyword not in _MAY_BE_NULL
        is_empty = value == [] and keyword in ("type", "items", "prefixItems", *_COMBINERS)
        if is_unset or is_empty:
            del part[keyword]


def _unquote(part: Schema) -> None:
    for keyword in _NUMBERS:
        if isinstance(part.get(keyword), str) and re.fullmatch(_JSON_NUMBER, part[keyword]):
            part[keyword] = json.loads(part[keyword])
    for keyword in _FLAGS:
        if part.get(keyword) in ("true", "false"):
            part[keyword] = json.loads(part[keyword])


def _lift_misplaced_required(part: Schema) -> None:
    """A list of the properties' names cannot be the schema of a property that is called `required`."""
    properties = part.get("properties")
    if not isinstance(properties, dict) or "required" in part:
        return
    names = properties.get("required")
    if isinstance(names, list) and names and all(isinstance(name, str) and name in properties for name in names):
        part["required"] = properties.pop("required")


def _mend_inner_schemas(part: Schema) -> None:
    for keyword in _MAPS:
        if part.get(keyword) == []:
            part[keyword] = {}
        if isinstance(part.get(keyword), dict):
            part[keyword] = {name: _as_schema(schema) for name, schema in part[keyword].items()}
    for keyword in ("items", "additionalProperties"):
        if keyword in part:
            part[keyword] = _as_schema(part[keyword])


def _mend_type(part: Schema) -> None:
    if "type" not in part:
        return
    given = part["type"]
    names = given if isinstance(given, list) else [given]
    names = ["null" if name is None else name for name in names]
    if not all(isinstance(name, str) for name in names):
        return
    if any(name.lower() in _ANY_TYPE for name in names):
        del part["type"]
        return
    kinds = [_TYPES.get(name.lower(), name) for name in names]
    if part.get("nullable") is True:  # OpenAPI's way to allow null.
        kinds.append("null")
    kinds = list(dict.fromkeys(kinds))
    if isinstance(given, str) and len(kinds) == 1:
        part["type"] = kinds[0]
    else:
        part["type"] = kinds


def _mend_required(part: Schema) -> None:
    """Make `required` a list of distinct names. Draft 3 has a flag on each property instead."""
    properties = part.get("properties")
    if not isinstance(properties, dict):
        properties = {}
    given = part.get("required", [])
    if isinstance(given, bool) or given == {}:  # A property's own flag has been taken by its object already.
        del part["required"]
        given = []
    if isinstance(given, str) and given in properties:
        given = [given]
    if not isinstance(given, list) or not all(isinstance(name, str) for name in given):
        return
    names = list(given)
    for name, schema in properties.items():
        if isinstance(schema, dict) and schema.get("required") is True:
            names.append(name)
    if names:
        part["required"] = list(dict.fromkeys(names))


def _mend_bounds(part: Schema) -> None:
    """Draft 4 has a flag beside the bound, and servers mix that with the forms of later drafts."""
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(part.get(exclusive), bool):
            is_exclusive = part.pop(exclusive)
            if is_exclusive and inclusive in part:
                part[exclusive] = part.pop(inclusive)


def _mend_notes(part: Schema) -> None:
    """These keywords say nothing about which values pass, so their form is no reason to lose a tool."""
    if not isinstance(part.get("examples", []), list):
        part["examples"] = [part["examples"]]
    for keyword in ("title", "description"):
        if not isinstance(part.get(keyword, ""), str):
            part[keyword] = json.dumps(part[keyword], ensure_ascii=False)


def _drop_wrong_draft(root: Schema) -> None:
    """Without `$schema`, the draft is told from the forms that the schema uses."""
    draft = str(root.get("$schema", ""))
    is_outgrown = "draft-03" in draft or "draft-04" in draft  # Their forms have been rewritten.
    has_old_tuples = "2020-12" in draft and any(isinstance(part.get("items"), list) for part in subschemas(root))
    if is_outgrown or has_old_tuples:
        del root["$schema"]
