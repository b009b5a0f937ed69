"""Reading type hints: what a hint stands for, and the fields of a class."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple, NotRequired, Required, TypeVar, get_args, get_origin

import attrs
from typing_extensions import ReadOnly, get_type_hints, is_typeddict

from agentrt.core.errors import ConfigError

NO_DEFAULT: Any = inspect.Parameter.empty
"""The `default` of a field that has none, since `None` could be a default."""


class Undefined(ConfigError):
    """A hint names something that is not defined, or not yet."""


class Field(NamedTuple):
    """A property of an object schema: a function's parameter, or a field of a class."""

    name: str
    """The keyword in Python."""
    hint: Any
    """The type, with no string left in it."""
    required: bool
    """Whether the model must give it."""
    default: Any = NO_DEFAULT
    """The value when it is left out, or `NO_DEFAULT`."""
    description: str | None = None
    """What the docstring says about it, for the model."""
    alias: str | None = None
    """Another name for it in JSON."""
    fill: Callable[[], Any] | None = None
    """Makes the value when it is left out, if Python would not supply that by itself."""

    @property
    def key(self) -> str:
        """The name in JSON."""
        return self.alias or self.name


def resolve(annotation: Any, global_names: dict[str, Any], local_names: dict[str, Any] | None = None) -> Any:
    """`annotation` with every string in it evaluated. Raises `ConfigError` if one cannot be."""
    if isinstance(annotation, type) and not get_args(annotation):
        return annotation
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return get_type_hints(holder, global_names, local_names or {}, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise _kind_of(error)(f"cannot resolve the type {annotation!r}: {error}") from None


def _kind_of(error: Exception) -> type[ConfigError]:
    return Undefined if isinstance(error, NameError) else ConfigError


def unwrap(hint: Any) -> Any:
    """The type under one alias or marker; `hint` itself if it has none."""
    origin = get_origin(hint)
    if origin in (Annotated, Required, NotRequired, ReadOnly, typing.Final):
        return get_args(hint)[0]
    if isinstance(hint, typing.NewType):
        return hint.__supertype__
    if isinstance(hint, TypeVar):
        return hint.__bound__ or Any
    if isinstance(hint, dataclasses.InitVar):
        return hint.type
    if is_alias(hint):
        alias = origin or hint
        value = resolve(alias.__value__, _module_names(alias), {alias.__name__: alias})
        variables = dict(zip(alias.__type_params__, get_args(hint), strict=False))
        return _substitute(value, variables)
    return hint


def bare(hint: Any) -> Any:
    """The type under every alias and marker."""
    while (inner := unwrap(hint)) is not hint:
        hint = inner
    return hint


def is_alias(hint: Any) -> bool:
    """Whether the hint comes from a `type` statement or a `TypeAliasType`, with or without arguments."""
    return type(get_origin(hint) or hint).__name__ == "TypeAliasType"


def is_union(hint: Any) -> bool:
    """Whether the hint is a union, written with `|`, `Union` or `Optional`."""
    return get_origin(hint) in (typing.Union, types.UnionType)


def is_literal(hint: Any) -> bool:
    """Whether the hint is a `Literal[...]`."""
    origin: Any = get_origin(hint)
    return origin is typing.Literal


def is_pydantic(hint: Any) -> bool:
    """Whether Pydantic judges a value of this type.

    It does for its own classes, for a type with its checks in `Annotated`, and for a choice that has either. A `Field`
    that only describes or bounds one of our types leaves it ours. So does a choice with a dataclass, an attrs class or
    a TypedDict in it, since Pydantic cannot take them all.
    """
    origin = get_origin(hint) or hint
    if origin is Annotated:
        inner, *notes = get_args(hint)
        theirs = [note for note in notes if _is_pydantic_note(note)]
        if not all(map(_has_only_bounds, theirs)):
            return True
        return bool(theirs) and any(map(is_pydantic, _parts(inner))) and not _has_record(inner)
    if is_union(hint):
        members = [member for member in get_args(hint) if member is not type(None)]
        has_theirs = any(is_pydantic(part) for member in members for part in _parts(member))
        return len(members) > 1 and has_theirs and not _has_record(hint)
    if is_alias(hint):
        return str(origin.__module__).startswith("pydantic")
    return isinstance(origin, type) and _is_pydantic_class(origin)


def pydantic_type(hint: Any) -> Any:
    """The `PydanticType` for a hint that `is_pydantic`. Raises `ConfigError`."""
    try:
        by_pydantic = importlib.import_module("agentrt.schema.by_pydantic")
    except ImportError:
        raise ConfigError(f"{hint!r} can be checked only by Pydantic 2, which is not installed") from None
    return by_pydantic.pydantic_type(hint)


def _is_pydantic_class(kind: type) -> bool:
    has_rules = hasattr(kind, "__pydantic_validator__") or hasattr(kind, "__get_pydantic_core_schema__")
    return has_rules or kind.__module__.startswith("pydantic")


def _is_pydantic_note(note: Any) -> bool:
    kind = note if isinstance(note, type) else type(note)
    if any(map(_is_pydantic_class, kind.__mro__)):
        return True
    return kind.__module__ == "annotated_types" and kind.__name__ == "Predicate"


def _has_only_bounds(note: Any) -> bool:
    """Whether this is a `Field` that checks nothing but what `constraints.py` can."""
    return _is_field_info(note) and all(not _is_pydantic_note(each) or _is_pattern(each) for each in note.metadata)


def _is_pattern(note: Any) -> bool:
    options = getattr(note, "__dict__", {})
    return options.keys() == {"pattern"} and isinstance(options["pattern"], str)


def _is_field_info(value: Any) -> bool:
    return any(base.__name__ == "FieldInfo" and _is_pydantic_class(base) for base in type(value).__mro__)


def _has_record(hint: Any) -> bool:
    """An alias counts as one, since it may stand for one."""
    return any(is_record(part) or (is_alias(part) and not is_pydantic(part)) for part in _parts(hint))


def _parts(hint: Any) -> Iterator[Any]:
    """The hint, and every hint in its brackets."""
    yield hint
    arguments = get_args(hint)
    if get_origin(hint) is Annotated:
        arguments = arguments[:1]
    for argument in () if is_literal(hint) else arguments:
        yield from _parts(argument)


def with_field_info(field: Field) -> Field:
    """The field, with the alias and the default of a Pydantic `Field`: one in `Annotated`, or one as the default."""
    if _is_field_info(field.default):
        field = Field(field.name, Annotated[field.hint, field.default], required=True)
    notes = get_args(field.hint)[1:] if get_origin(field.hint) is Annotated else ()
    kept = [note for note in notes if not isinstance(note, dict | list | set)]
    if len(kept) < len(notes):  # Such a note is another library's, and would keep the hint from being a cache's key.
        inner = get_args(field.hint)[0]
        field = field._replace(hint=Annotated[inner, *kept] if kept else inner)
    for info in filter(_is_field_info, notes):
        if isinstance(info.validation_alias, str):
            field = field._replace(alias=info.validation_alias)
        elif info.validation_alias is not None:
            raise ConfigError(f"{field.name}: outside a Pydantic model, an alias must be one name")
        if getattr(info, "default_factory_takes_validated_data", False):
            raise ConfigError(f"{field.name}: outside a Pydantic model, a default_factory takes no argument")
        if field.default is NO_DEFAULT and not info.is_required():
            default = NO_DEFAULT if info.default_factory else info.default
            fill = partial(info.get_default, call_default_factory=True)
            field = field._replace(required=False, default=default, fill=fill)
    return field


def is_record(hint: Any) -> bool:
    """Whether the hint is a dataclass, attrs class, TypedDict or NamedTuple. Pydantic's dataclasses do not count."""
    kind = get_origin(hint) or hint
    if not isinstance(kind, type) or _is_pydantic_class(kind):
        return False
    return dataclasses.is_dataclass(kind) or attrs.has(kind) or is_typeddict(kind) or _is_named_tuple(kind)


def fields_of(hint: Any) -> list[Field]:
    """The keyword arguments that build a dataclass, attrs class, TypedDict or NamedTuple."""
    kind = get_origin(hint) or hint
    variables = dict(zip(getattr(kind, "__parameters__", ()), get_args(hint), strict=False))
    own_name = None
    if "<locals>" in kind.__qualname__:  # A class inside a function may refer to itself, and its module lacks the name.
        own_name = {kind.__name__: kind}
    try:
        found = get_type_hints(kind, localns=own_name, include_extras=True)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise _kind_of(error)(f"cannot resolve the types of {kind.__name__}: {error}") from None
    hints = {name: _substitute(value, variables) for name, value in found.items()}
    if is_typeddict(kind):
        return [with_field_info(Field(name, each, _key_is_required(kind, name, each))) for name, each in hints.items()]
    if attrs.has(kind):
        hints = {field.alias: hints.get(field.name, field.type or Any) for field in attrs.fields(kind)}
    return [
        with_field_info(Field(name, hints.get(name, Any), parameter.default is NO_DEFAULT, parameter.default))
        for name, parameter in inspect.signature(kind).parameters.items()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]


def _is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def _key_is_required(kind: Any, name: str, hint: Any) -> bool:
    # With postponed annotations, `__required_keys__` does not see these markers.
    while get_origin(hint) in (Annotated, ReadOnly):
        hint = get_args(hint)[0]
    marker = get_origin(hint)
    if marker is Required:
        return True
    if marker is NotRequired:
        return False
    return name in kind.__required_keys__


def _module_names(owner: Any) -> dict[str, Any]:
    return getattr(sys.modules.get(owner.__module__), "__dict__", {})


def _substitute(hint: Any, variables: dict[Any, Any]) -> Any:
    """The hint with each type variable replaced by its type in `variables`."""
    if isinstance(hint, TypeVar):
        return variables.get(hint, hint)
    if variables and get_origin(hint) and getattr(hint, "__parameters__", ()):
        return hint[tuple(variables.get(variable, variable) for variable in hint.__parameters__)]
    return hint
