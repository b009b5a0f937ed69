"""What a schema allows at each place in a value. Where it has a choice, a place allows what any member does."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from agentrt.schema.walk import Schema

_CHOICES = ("anyOf", "oneOf", "allOf")
_MOST_MEMBERS = 256


def json_type(value: Any) -> str:
    """The name in JSON Schema of a plain value's type."""
    if isinstance(value, float):
        return "number"
    return {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer"}.get(type(value), "null")


class Place:
    """`Place.root(schema)` is the value itself. `key` and `item` lead to its parts."""

    def __init__(self, schemas: list[Schema], root: Schema, places: dict[tuple[int, ...], Place]) -> None:
        self._root = root
        self._places = places
        """Every place so far, by its schemas, so that a schema which refers to itself has only so many."""
        self._members = _members(schemas, root)
        self._parts: dict[str | int | None, Place] = {}
        self._names = {name for member in self._members for name in member.get("properties", ())}
        self._positions = max((len(member.get("prefixItems", ())) for member in self._members), default=0)
        self._tagged = [(member, _tags_of(member)) for member in self._members if "properties" in member]
        self._has_tags = any(tags for _, tags in self._tagged)
        self.is_described = bool(schemas)
        """Whether the schema mentions this place at all."""
        self.types = _types_of(self._members)
        """The JSON types that are named for it. It is empty if any type will do."""

    @classmethod
    def root(cls, schema: Schema) -> Place:
        """The place of a value that `schema` describes."""
        return cls([schema], schema, {})

    def allows(self, value: Any) -> bool:
        """Whether the value's type is allowed here."""
        kind = json_type(value)
        return not self.types or kind in self.types or (kind == "integer" and "number" in self.types)

    def has_property(self, name: str) -> bool:
        """Whether an object here lists this property."""
        return name in self._names

    def has_default(self) -> bool:
        """Whether the schema gives a default for this place."""
        return any("default" in member for member in self._members)

    def narrowed(self, value: dict[str, Any]) -> Place:
        """This place without the objects whose tags, such as `kind: Literal["cat"]`, rule `value` out."""
        if not self._has_tags:
            return self
        possible = [
            member
            for member, tags in self._tagged
            if all(value[name] in choices for name, choices in tags.items() if name in value)
        ]
        return self._place(possible) if possible else self

    def key(self, name: str) -> Place:
        """The place of an object's property."""
        known = name if name in self._names else None
        if known not in self._parts:
            self._parts[known] = self._place(_schema_of_key(member, known) for member in self._members)
        return self._parts[known]

    def item(self, position: int) -> Place:
        """The place of an array's item."""
        position = min(position, self._positions)
        if position not in self._parts:
            self._parts[position] = self._place(_schema_of_item(member, position) for member in self._members)
        return self._parts[position]

    def _place(self, candidates: Iterable[Any]) -> Place:
        schemas = [_ANYTHING if schema is True else schema for schema in candidates]
        schemas = [schema for schema in schemas if isinstance(schema, dict)]
        key = tuple(map(id, schemas))
        if key not in self._places:
            self._places[key] = Place(schemas, self._root, self._places)
        return self._places[key]


_ANYTHING: Schema = {}


def _is_anything(schema: Schema) -> bool:
    return not schema.keys() & {"type", "enum", "const", "$ref", "required", "properties", *_CHOICES}


def _tags_of(schema: Schema) -> dict[str, list[Any]]:
    """By property, the values that it may have, if the schema lists them."""
    tags = {}
    for name, inner in schema["properties"].items():
        if isinstance(inner, dict) and inner.keys() & {"const", "enum"}:
            tags[name] = inner.get("enum") or [inner.get("const")]
    return tags


def _schema_of_key(schema: Schema, name: str | None) -> Any:
    if _is_anything(schema):
        return True
    by_pattern = next(iter(schema.get("patternProperties", {}).values()), None)
    return schema.get("properties", {}).get(name, schema.get("additionalProperties", by_pattern))


def _schema_of_item(schema: Schema, position: int) -> Any:
    if _is_anything(schema):
        return True
    first = schema.get("prefixItems", ())
    return first[position] if position < len(first) else schema.get("items")


def _types_of(members: list[Schema]) -> frozenset[str]:
    kinds: set[str] = set()
    for member in members:
        if _is_anything(member):
            return frozenset()
        named = member.get("type", [])
        kinds.update([named] if isinstance(named, str) else named)
        if not named:
            kinds.update(map(json_type, [member["const"]] if "const" in member else member.get("enum", ())))
    return frozenset(kinds)


def _members(schemas: list[Schema], root: Schema) -> list[Schema]:
    """These schemas, and those that they refer to or choose between."""
    found: dict[int, Schema] = {}
    waiting: list[Any] = list(schemas)
    while waiting and len(found) < _MOST_MEMBERS:
        schema = waiting.pop()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            waiting += [member for keyword in _CHOICES for member in schema.get(keyword, ())]
            if reference := re.fullmatch(r"#/(\$defs|definitions)/(.+)", schema.get("$ref", "")):
                section, name = reference.groups()
                waiting.append(root.get(section, {}).get(name))
    return list(found.values())
