"""A JSON Schema in the form that a host takes.

The form on the wire may allow more than the original, against which every value is still validated. It never allows
less. A keyword that the host would refuse or ignore moves into the description, where the model still reads it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from attrs import frozen

from agentrt.providers.names import digest, legal_property
from agentrt.providers.profile import SchemaRules
from agentrt.schema.walk import Schema, subschemas

_DEFINITIONS = ("$defs", "definitions")
_BASIC = {"type", "properties", "required", "additionalProperties", "items", "enum", "anyOf", "$ref", *_DEFINITIONS}
_BASIC |= {"title", "description"}
_SIZES = {"minimum", "maximum", "minItems", "maxItems"}
_NOT_FOR_MODELS = ("$schema", "$comment", "discriminator")
_NOT_AT_THE_ROOT = ("anyOf", "oneOf", "allOf", "enum", "not", "if", "then", "else")
_OPENERS = {"patternProperties", "unevaluatedProperties", "allOf", "if", "dependentSchemas", "dependencies"}
"""An object with one of these may have properties that `properties` does not list."""
_STRICT_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_ODD_PATTERN = r"\(\?[=!<]|\\[pP]\{|\\[1-9]"  # Lookaround, Unicode classes and back references.
_DEFINITION = r"#/(\$defs|definitions)/([^/~%]+)"


class Size(NamedTuple):
    """What hosts count against their limits on strict schemas."""

    tools: int = 0
    """How many strict tools there are."""
    optional: int = 0
    """How many properties are not required."""
    unions: int = 0
    """How many properties have more than one type."""

    def plus(self, other: Size) -> Size:
        """The size of both together."""
        return Size(self.tools + other.tools, self.optional + other.optional, self.unions + other.unions)

    def is_within(self, limit: Size | None) -> bool:
        """Whether no count is over `limit`'s. `None` allows any size."""
        return limit is None or all(count <= most for count, most in zip(self, limit, strict=True))


@frozen(kw_only=True, eq=False, repr=False)
class Rules:
    """What one family of hosts takes."""

    keywords: set[str] | None = None
    """Those that it knows. `None` for all."""
    strict_keywords: set[str] | None = None
    """Those that strict mode knows. `None` if a schema goes strict only when it has no other than the basic ones."""
    strict_takes_optional: bool = False
    """Whether a strict schema may have properties that are not required."""
    strict_takes_recursion: bool = True
    """Whether a strict schema's definitions may refer to themselves."""
    strict_limit: Size | None = None
    """For all the strict schemas of one request together."""
    property_names: str | None = None
    """The pattern of a legal name in a tool's schema."""


_IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]{0,63}"
_GEMINI_KEYWORDS = {*_BASIC, *_SIZES, "format", "prefixItems"}
RULES: dict[SchemaRules, Rules] = {
    "any": Rules(),
    # pydantic-ai-slim 2.85, profiles/openai.py
    "openai": Rules(strict_keywords={*_BASIC, *_SIZES, "format"}),
    # anthropic 2.25, lib/_parse/_transform.py; pydantic-ai-slim 2.85, models/_anthropic_schema_limits.py
    "anthropic": Rules(
        strict_keywords={*_BASIC, "format"},
        strict_takes_optional=True,
        strict_takes_recursion=False,
        strict_limit=Size(tools=20, optional=24, unions=16),
        property_names=r"[A-Za-z0-9_.-]{1,64}",
    ),
    # google-genai 3.12, the descriptions of `response_json_schema` and `FunctionDeclaration.parameters`
    "gemini": Rules(
        keywords=_GEMINI_KEYWORDS,
        strict_keywords=_GEMINI_KEYWORDS,
        strict_takes_optional=True,
        strict_takes_recursion=False,
        property_names=_IDENTIFIER,
    ),
    "plain": Rules(keywords=_BASIC, property_names=_IDENTIFIER),
}
"""The rules that each value of `Profile.schema_rules` stands for."""
# OpenAI's limits on one strict schema. No host is known to take more.
_MOST_DEPTH = 10
_MOST_PROPERTIES = 5000
_MOST_ENUM_VALUES = 250
_MOST_CHARACTERS = 120_000


@frozen(eq=False, repr=False)
class WireSchema:
    """One schema, for one family of hosts."""

    loose: Schema
    """The form for a request that is not strict."""
    strict: Schema | None
    """`None` if strict mode would shut out a value that the original allows."""
    size: Size
    """What the strict form counts against the host's limits. Zero if there is none."""
    renamed: dict[str, str]
    """Each property's own name, by the name that it has on the wire, where they differ."""


def wire_schema(original: Schema, rules: Rules, *, is_tool: bool, from_types: bool, strict: bool) -> WireSchema:
    """With `strict`, the result has a strict form if there is one.

    `from_types` says that Python types gave the schema, so an object has only the properties that it lists.
    """
    if is_tool:
        original = {"type": "object", "properties": {}, **original}
    schema = _copy(original)
    _gather_definitions(schema)
    for part in _parts(schema):
        _modernise(part)
    _flatten_root(schema)
    renamed = {}
    if is_tool and rules.property_names:
        renamed = _rename_properties(schema, rules.property_names)
    strict_form = _strict_form(_copy(schema), rules, from_types) if strict else None
    if rules.keywords is not None:
        _keep_only(schema, rules.keywords)
    size = Size() if strict_form is None else _size(strict_form, is_tool)
    return WireSchema(schema, strict_form, size, renamed)


def _copy(schema: Schema) -> Schema:
    """Unlike `deepcopy`, this gives a part that stands in two places a copy for each."""
    copy: Schema = json.loads(json.dumps(schema))
    return copy


def _parts(schema: Schema) -> list[Schema]:
    """Inner schemas first, so that a change to one part does not disturb the walk."""
    return list(subschemas(schema))[::-1]


def _move_to_description(schema: Schema, keywords: list[str]) -> None:
    """Move these keywords into the description."""
    told = {keyword: schema.pop(keyword) for keyword in keywords if keyword in schema}
    if told:
        _add_to_description(schema, json.dumps(told, ensure_ascii=False))


def _add_to_description(schema: Schema, text: str) -> None:
    schema["description"] = f"{schema.get('description', '')} {text}".lstrip()


def _types(schema: Schema) -> list[str]:
    kind = schema.get("type", [])
    return [kind] if isinstance(kind, str) else list(kind)


# What every host gets


def _gather_definitions(root: Schema) -> None:
    """Give `$defs` a copy of whatever else is referred to, since other parts of the schema may move."""
    names: dict[str, str] = {}
    gathered: Schema = {}
    waiting = [root]
    while waiting:
        for part in _parts(waiting.pop()):
            reference = part.get("$ref")
            if not isinstance(reference, str) or not reference.startswith("#/") or re.fullmatch(_DEFINITION, reference):
                continue
            if reference not in names and (target := _pointed_at(root, reference)) is not None:
                names[reference] = f"part_{digest(reference)}"
                gathered[names[reference]] = _copy(target)
                waiting.append(gathered[names[reference]])
            if reference in names:
                part["$ref"] = f"#/$defs/{names[reference]}"
    if gathered:
        root.setdefault("$defs", {}).update(gathered)


def _pointed_at(root: Schema, pointer: str) -> Any:
    target: Any = root
    try:
        for step in unquote(pointer).split("/")[1:]:
            if isinstance(target, list):
                target = target[int(step)]
            else:
                target = target[step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, ValueError, TypeError):
        return None
    return target


def _modernise(part: Schema) -> None:
    """Write one schema in draft 2020-12, in the spellings that the most hosts know."""
    for keyword in _NOT_FOR_MODELS:
        part.pop(keyword, None)
    if "const" in part:
        part["enum"] = [part.pop("const")]
    if "type" not in part and part.get("enum") and all(isinstance(value, str) for value in part["enum"]):
        part["type"] = "string"
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(part.get(exclusive), bool):  # Draft 4 has a flag beside the bound.
            is_exclusive = part.pop(exclusive)
            if is_exclusive and inclusive in part:
                part[exclusive] = part.pop(inclusive)
    if isinstance(part.get("pattern"), str) and re.search(_ODD_PATTERN, part["pattern"]):
        _move_to_description(part, ["pattern"])
    if isinstance(part.get("items"), list):
        part["prefixItems"] = part.pop("items")
        part.pop("additionalItems", None)
    if "array" in _types(part) and not isinstance(part.get("items"), dict):
        part["items"] = _any_item(part)


def _any_item(array: Schema) -> Schema:
    """The `items` for an array that has none, which hosts require. For a tuple, it allows each member's type."""
    places = array.get("prefixItems", [])
    has_no_others = array.get("items") is False or array.get("maxItems") == len(places)
    holds_tuples = any("prefixItems" in part for part in subschemas(places))  # Copies would double at each level.
    if not places or not has_no_others or holds_tuples:
        return {}
    kinds = [_copy(kind) for position, kind in enumerate(places) if kind not in places[:position]]
    return kinds[0] if len(kinds) == 1 else {"anyOf": kinds}


def _flatten_root(root: Schema) -> None:
    """Hosts take only a plain object at the root, so it gets the properties of every schema that it combines."""
    if "$ref" in root:
        root.setdefault("allOf", []).append({"$ref": root.pop("$ref")})
    if not root.keys() & _NOT_AT_THE_ROOT:
        return
    properties = root.setdefault("properties", {})
    choices: dict[str, list[Any]] = {}
    required = list(root.get("required", ()))
    for member, always_applies in _members(root, root, always_applies=True, seen=set()):
        for name, schema in member.get("properties", {}).items():
            if properties.get(name, {}) in ({}, True) and schema not in choices.setdefault(name, []):
                choices[name].append(_copy(schema))
        if always_applies:
            required += member.get("required", ())
    for name, schemas in choices.items():
        properties[name] = schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
    if choices:
        root.pop("unevaluatedProperties", None)
    if required:
        root["required"] = list(dict.fromkeys(required))
    _move_to_description(root, list(_NOT_AT_THE_ROOT))


def _members(schema: Schema, root: Schema, *, always_applies: bool, seen: set[int]) -> Iterator[tuple[Schema, bool]]:
    """The schemas that `schema` combines at any depth, and whether each one holds for every value."""
    certain = [*schema.get("allOf", ()), _definition(root, schema.get("$ref", ""))]
    possible = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("then"), schema.get("else")]
    for members, applies in ((certain, always_applies), (possible, False)):
        for member in members:
            if isinstance(member, dict) and id(member) not in seen:
                seen.add(id(member))
                yield member, applies
                yield from _members(member, root, always_applies=applies, seen=seen)


def _definition(root: Schema, reference: str) -> Any:
    """What `reference` names among the root's definitions, or `None`."""
    found = re.fullmatch(_DEFINITION, reference)
    if found is None:
        return None
    return root.get(found[1], {}).get(found[2])


def _rename_properties(root: Schema, legal: str) -> dict[str, str]:
    parts = _parts(root)
    names = {name for part in parts for name in part.get("properties", ())}
    wire_names = {name: legal_property(name) for name in names if not re.fullmatch(legal, name)}
    if not wire_names:
        return {}
    for part in parts:
        if "properties" in part:
            for name, schema in part["properties"].items():
                if name in wire_names and isinstance(schema, dict):
                    _add_to_description(schema, f"(This is {json.dumps(name, ensure_ascii=False)}.)")
            part["properties"] = {wire_names.get(name, name): schema for name, schema in part["properties"].items()}
        if "required" in part:
            part["required"] = [wire_names.get(name, name) for name in part["required"]]
    return {wire: name for name, wire in wire_names.items()}


def _keep_only(root: Schema, keywords: set[str]) -> None:
    for part in subschemas(root):  # Outer parts first, so that what moves into a description is not walked.
        if "oneOf" in part and "anyOf" not in part:
            part["anyOf"] = part.pop("oneOf")
        if "patternProperties" in part:  # Without it, `additionalProperties` would hold for those properties too.
            _move_to_description(part, ["additionalProperties"])
        if "prefixItems" in part and "prefixItems" not in keywords:  # The same goes for `items`.
            part["items"] = _any_item(part)
        _move_to_description(part, [keyword for keyword in part if keyword not in keywords])
        if "$ref" in part and len(part) > 1 and "anyOf" not in part:  # A reference must stand alone.
            part["anyOf"] = [{"$ref": part.pop("$ref")}]


# Strict mode


def _strict_form(root: Schema, rules: Rules, from_types: bool) -> Schema | None:
    parts = _parts(root)
    for part in parts:
        if not _can_be_strict(part, root, rules, from_types):
            return None
        if "object" in _types(part):
            part["additionalProperties"] = False
            part.setdefault("required", [])
        if part.get("format") not in _STRICT_FORMATS:
            _move_to_description(part, ["format"])
    if not rules.strict_takes_recursion and _is_recursive(root):
        return None
    if _is_too_large(root, parts):
        return None
    _keep_only(root, rules.strict_keywords or _BASIC)
    return root


def _can_be_strict(part: Schema, root: Schema, rules: Rules, from_types: bool) -> bool:
    if rules.strict_keywords is None and not part.keys() <= _BASIC:
        return False  # A server that builds a grammar from every keyword would enforce less.
    if not part.keys() & {"type", "anyOf", "oneOf", "enum", "$ref"} or part.keys() & _OPENERS:
        return False
    if "$ref" in part and _definition(root, part["$ref"]) is None:
        return False
    if any(isinstance(value, dict | list) for value in part.get("enum", ())):
        return False
    inner = [*part.get("properties", {}).values(), *part.get("anyOf", ()), *part.get("oneOf", ())]
    if not all(isinstance(schema, dict) for schema in inner):
        return False
    if "object" not in _types(part):
        return "properties" not in part
    if "properties" not in part or part.keys() & {"anyOf", "oneOf", "$ref"}:
        return False
    if part.get("additionalProperties", not from_types) is not False:
        return False
    # An optional property is never made required: a type may tell one that was left out from one that was given.
    listed = set(part["properties"])
    required = set(part.get("required", ()))
    if rules.strict_takes_optional:
        return required <= listed
    return required == listed


def _is_recursive(root: Schema) -> bool:
    from graphlib import CycleError, TopologicalSorter

    uses = {
        f"#/{group}/{name}": {part["$ref"] for part in subschemas(schema) if "$ref" in part}
        for group in _DEFINITIONS
        for name, schema in root.get(group, {}).items()
    }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False


def _is_too_large(root: Schema, parts: list[Schema]) -> bool:
    names = [name for part in parts for name in part.get("properties", ())]
    values = [str(value) for part in parts for value in part.get("enum", ())]
    if len(names) > _MOST_PROPERTIES or len(values) > _MOST_ENUM_VALUES:
        return True
    depths: dict[int, int] = {}
    for part in parts:
        depth = max((depths[id(schema)] for schema in subschemas(part) if schema is not part), default=0)
        if "properties" in part:
            depth += 1
        depths[id(part)] = depth
    return depths[id(root)] > _MOST_DEPTH or sum(map(len, names + values)) > _MOST_CHARACTERS


def _size(root: Schema, is_tool: bool) -> Size:
    optional = 0
    unions = 0
    for part in subschemas(root):
        properties = part.get("properties", {})
        optional += len(properties.keys() - set(part.get("required", ())))
        for schema in properties.values():
            if "anyOf" in schema or len(_types(schema)) > 1:
                unions += 1
    tools = 1 if is_tool else 0
    return Size(tools, optional, unions)
