"""JSON Schema from type hints. A class is written in place, unless it refers to itself."""

from __future__ import annotations

import enum
from collections import abc, deque
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from agentrt.core.errors import ConfigError
from agentrt.schema import hints
from agentrt.schema.constraints import constrained, refuse_unchecked
from agentrt.schema.docstrings import describe
from agentrt.schema.hints import Field
from agentrt.schema.validate import Validator
from agentrt.schema.values import to_plain
from agentrt.schema.walk import Schema

_JSON_TYPES: dict[Any, str] = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_BY_NAME: dict[str, Schema] = {  # By name, so that none of these modules is imported.
    "datetime.datetime": {"type": "string", "format": "date-time"},
    "datetime.date": {"type": "string", "format": "date"},
    "datetime.time": {"type": "string", "format": "time"},
    "datetime.timedelta": {"type": "number", "description": "In seconds."},
    "uuid.UUID": {"type": "string", "format": "uuid"},
    "decimal.Decimal": {"type": ["string", "number"]},
    "pathlib.Path": {"type": "string"},
}
ARRAYS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    **{kind: kind for kind in (frozenset, deque, tuple)},
}
"""The types that are arrays in JSON, each with the class that its value is built as."""
MAPPINGS: tuple[Any, ...] = (dict, abc.Mapping, abc.MutableMapping)
"""The types that are JSON objects with keys of any name."""


class Schemas(NamedTuple):
    """The two schemas of a type."""

    shown: Schema
    """The one that a model reads."""
    checked: Schema
    """The one that a value must pass. It allows anything where Pydantic judges, and is otherwise `shown` itself."""


def schemas_of(hint: Any) -> Schemas:
    """The schemas of a type. Raises `ConfigError` if JSON cannot carry it."""
    return _derived(lambda deriver: deriver.schema(hint))


def object_schemas(fields: Sequence[Field]) -> Schemas:
    """The schemas of an object with these fields and no others. Raises a `ConfigError` that names a bad field."""
    return _derived(lambda deriver: deriver.object(fields))


@lru_cache(maxsize=4096)
def validator_of(hint: Any) -> Validator:
    """Checks plain data against the type's schema."""
    return Validator(schemas_of(hint).checked, derived=True)


def _derived(derive: Callable[[_Deriver], Schema]) -> Schemas:
    deriver = _Deriver(shows_pydantic=True)
    shown = deriver.with_definitions(derive(deriver))
    if not deriver.pydantic_types:
        return Schemas(shown, shown)
    deriver = _Deriver(shows_pydantic=False)
    return Schemas(shown, deriver.with_definitions(derive(deriver)))


def is_fixed_tuple(hint: Any) -> bool:
    """Whether the hint gives a type for each position, as `tuple[int, str]` does and `tuple[int, ...]` does not."""
    return get_origin(hint) is tuple and bool(get_args(hint)) and get_args(hint)[-1] is not ...


class _Deriver:
    """Derives one schema, and collects the `$defs` that it needs."""

    def __init__(self, *, shows_pydantic: bool) -> None:
        self._shows_pydantic = shows_pydantic
        self.pydantic_types: list[Any] = []
        """Those that have been met. The position of each gives the prefix of its definitions."""
        self._definitions: dict[str, Schema] = {}
        self._names: dict[Any, str] = {}
        """The name in `$defs` of each type that refers to itself."""
        self._open: list[Any] = []
        """The classes and aliases that are being derived now. To meet one of them again is to find a cycle."""

    def with_definitions(self, schema: Schema) -> Schema:
        if "$ref" in schema:  # Hosts want a type at the root.
            name = schema["$ref"].rpartition("/")[2]
            schema = self._definitions[name]
        if not self._definitions:
            return schema
        return {**schema, "$defs": self._definitions}

    def object(self, fields: Iterable[Field]) -> Schema:
        properties = {}
        required = []
        for field in fields:
            try:
                schema = self.schema(field.hint)
            except ConfigError as error:
                raise type(error)(f"{field.name}: {error}") from None
            properties[field.key] = schema
            if field.description:
                schema["description"] = _joined(field.description, schema.get("description"), field.hint)
            if field.required:
                required.append(field.key)
            elif isinstance(field.default, str | int | float | enum.Enum):
                schema["default"] = to_plain(field.default)
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}

    def schema(self, hint: Any) -> Schema:
        if hint is None:
            hint = type(None)
        origin = get_origin(hint) or hint
        arguments = get_args(hint)
        if hint is Any or hint is object:
            return {}
        if hints.is_pydantic(hint):
            return self._pydantic(hint)
        if origin is Annotated:
            return constrained(self.schema(arguments[0]), arguments[1:])
        if hints.is_record(hint) or hints.is_alias(hint):
            return self._named(hint)
        if (inner := hints.unwrap(hint)) is not hint:
            return self.schema(inner)
        if origin is Literal:
            return _one_of(arguments)
        if hints.is_union(hint):
            return {"anyOf": [self.schema(member) for member in arguments]}
        if isinstance(origin, type):
            return self._class(hint, origin, arguments)
        raise ConfigError(f"{hint!r} is not a type that JSON can carry")

    def _class(self, hint: Any, origin: type, arguments: tuple[Any, ...]) -> Schema:
        if origin in _JSON_TYPES:
            return {"type": _JSON_TYPES[origin]}
        if issubclass(origin, enum.Enum):
            return _one_of(origin)
        if is_fixed_tuple(hint):
            return self._fixed_tuple(arguments)
        if origin in ARRAYS:
            items = self.schema(arguments[0]) if arguments else {}
            return {"type": "array", "items": items}
        if origin in MAPPINGS:
            return self._mapping(*arguments) if arguments else {"type": "object"}
        package = origin.__module__.partition(".")[0]
        name = f"{package}.{origin.__name__}"
        if name in _BY_NAME:
            return dict(_BY_NAME[name])
        raise ConfigError(f"{origin.__name__} is not a type that JSON can carry")

    def _fixed_tuple(self, arguments: tuple[Any, ...]) -> Schema:
        items = [self.schema(item) for item in arguments]
        distinct = [item for position, item in enumerate(items) if item not in items[:position]]
        shape: Schema
        if len(distinct) == 1:
            shape = {"items": distinct[0]}
        else:
            shape = {"prefixItems": items, "items": {"anyOf": distinct}}
        return {"type": "array", **shape, "minItems": len(items), "maxItems": len(items)}

    def _mapping(self, key: Any, value: Any) -> Schema:
        schema: Schema = {"type": "object", "additionalProperties": self.schema(value)}
        keys = self.schema(key)
        if keys == {"type": "integer"}:
            schema["propertyNames"] = {"pattern": "^-?[0-9]+$"}
        elif keys and keys.get("type") != "string":
            raise ConfigError(f"the keys of a mapping must be strings or integers, not {key!r}")
        elif keys.keys() & {"enum", "pattern", "minLength", "maxLength"}:
            schema["propertyNames"] = keys
        return schema

    def _named(self, hint: Any) -> Schema:
        """The schema of a class or an alias: in place, or as a `$ref` if it turns out to refer to itself."""
        kind = get_origin(hint) or hint
        if hint in self._open:
            suffix = str(len(self._names)) if self._names else ""  # Two classes may have one name.
            self._names.setdefault(hint, kind.__name__ + suffix)
        elif hint not in self._names:
            self._open.append(hint)
            if hints.is_alias(hint):
                schema = self.schema(hints.unwrap(hint))
            else:
                schema = self._record(hint, kind)
            self._open.pop()
            if hint not in self._names:
                return schema
            self._definitions[self._names[hint]] = schema
        return {"$ref": f"#/$defs/{self._names[hint]}"}

    def _record(self, hint: Any, kind: type) -> Schema:
        docstring = vars(kind).get("__doc__")
        # A dataclass or NamedTuple that has no docstring is given its signature as one.
        if not isinstance(docstring, str) or docstring.startswith(f"{kind.__name__}("):
            docstring = ""
        summary, described = describe(docstring)
        schema = self.object(field._replace(description=described.get(field.name)) for field in hints.fields_of(hint))
        return {**schema, "description": summary} if summary else schema

    def _pydantic(self, hint: Any) -> Schema:
        if not self._shows_pydantic:
            return {}
        if hint not in self.pydantic_types:
            self.pydantic_types.append(hint)
        prefix = f"P{self.pydantic_types.index(hint)}_"  # Two models may use one name.
        judge = hints.pydantic_type(hint)
        try:
            schema: Schema = judge.schema(f"#/$defs/{prefix}{{model}}")
        except Exception as error:
            kind = hints.Undefined if "is not fully defined" in str(error) else ConfigError
            raise kind(f"{getattr(hint, '__name__', hint)} has no JSON Schema: {error}") from None
        self._definitions.update({prefix + name: value for name, value in schema.pop("$defs", {}).items()})
        notes = get_args(hint)[1:]
        refuse_unchecked(notes)
        texts = [note for note in notes if isinstance(note, str)]
        return constrained(schema, texts)


def _joined(from_docstring: str, from_type: str | None, hint: Any) -> str:
    """A parameter's description. What `Annotated` says of it is kept too; a class's own summary gives way."""
    if from_type is None or get_origin(hint) is not Annotated or from_type in from_docstring:
        return from_docstring
    return f"{from_docstring} {from_type}"


def _one_of(choices: Iterable[Any]) -> Schema:
    values = [to_plain(choice) for choice in choices]
    kinds = {_JSON_TYPES.get(type(value)) for value in values}
    if len(kinds) == 1 and None not in kinds:
        return {"type": kinds.pop(), "enum": values}
    return {"enum": values}
