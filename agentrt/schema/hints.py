"""Reading type hints: what a hint stands for, and the fields of a class."""

from __future__ import annotations

import dataclasses
import inspect
import sys
import types
import typing
from typing import Annotated, Any, NamedTuple, NotRequired, Required, TypeVar, get_args, get_origin

import attrs
from typing_extensions import ReadOnly, get_type_hints, is_typeddict

from agentrt.core.errors import ConfigError

NO_DEFAULT: Any = inspect.Parameter.empty
"""The `default` of a field that has none, since `None` could be a default."""


class Field(NamedTuple):
    """A property of an object schema: a function's parameter, or a field of a class."""

    name: str
    """The key in JSON, which is also the keyword in Python."""
    hint: Any
    """The type, with no string left in it."""
    required: bool
    """Whether the model must give it."""
    default: Any = NO_DEFAULT
    """The value when it is left out, or `NO_DEFAULT`."""
    description: str | None = None
    """What the docstring says about it, for the model."""


def resolve(annotation: Any, global_names: dict[str, Any], local_names: dict[str, Any] | None = None) -> Any:
    """`annotation` with every string in it evaluated. Raises `ConfigError` if one cannot be."""
    if isinstance(annotation, type) and not get_args(annotation):
        return annotation
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return get_type_hints(holder, global_names, local_names or {}, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ConfigError(f"cannot resolve the type {annotation!r}: {error}") from None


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
    """Whether the hint is a Pydantic model or a Pydantic dataclass."""
    kind = get_origin(hint) or hint
    return isinstance(kind, type) and hasattr(kind, "__pydantic_validator__")


def pydantic_method(hint: Any, name: str) -> Any:
    """A model's `model_<name>`, which it may override. A dataclass has none, so it gets its adapter's."""
    import pydantic

    return getattr(hint, f"model_{name}", None) or getattr(pydantic.TypeAdapter(hint), name)


def is_record(hint: Any) -> bool:
    """Whether the hint is a dataclass, attrs class, TypedDict or NamedTuple. Pydantic's dataclasses do not count."""
    kind = get_origin(hint) or hint
    if not isinstance(kind, type) or is_pydantic(hint):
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
        raise ConfigError(f"cannot resolve the types of {kind.__name__}: {error}") from None
    hints = {name: _substitute(value, variables) for name, value in found.items()}
    if is_typeddict(kind):
        return [Field(name, value, _key_is_required(kind, name, value)) for name, value in hints.items()]
    if attrs.has(kind):
        hints = {field.alias: hints.get(field.name, field.type or Any) for field in attrs.fields(kind)}
    return [
        Field(name, hints.get(name, Any), parameter.default is NO_DEFAULT, parameter.default)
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
