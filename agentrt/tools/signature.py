"""A `Tool` from a plain function: the schema from its hints, the descriptions from its docstring."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Iterable
from typing import Any, get_args, get_origin

import typing_extensions

from agentrt.context.run import RunContext
from agentrt.context.tool import ToolContext
from agentrt.core.errors import ConfigError
from agentrt.core.tool import Tool
from agentrt.schema import hints
from agentrt.schema.derive import object_schemas
from agentrt.schema.docstrings import describe

_NAMES_THE_CONTEXT = r"""['"]?(None \| |[\w.]*(Optional|Annotated)\[)*(\w+\.)*ToolContext\b"""


class Parameters(dict[str, hints.Field]):
    """A function's parameters, by their names in JSON. It is the tool's `hints`."""

    def __init__(self, fields: list[hints.Field]) -> None:
        super().__init__({field.key: field for field in fields})
        if len(self) < len(fields):
            raise ConfigError("two parameters have the same name in JSON")
        self.schemas = object_schemas(fields)


def tool_from(fn: Any, options: dict[str, Any]) -> Tool:
    """The tool for this callable. `options` are those of `tool`."""
    source = source_of(fn)
    name = options.pop("name", None) or getattr(source, "__name__", type(source).__name__)
    if name == "<lambda>":
        raise ConfigError("a lambda needs a name to be a tool: use tool(fn, name=...)")
    summary, described = describe(_docstring(fn))
    description = options.pop("description", _with_stray_entries(summary, described, fn))
    try:
        parameters = _parameters(fn, name, described)
    except hints.Undefined:
        return _LateTool.of(name, description, fn, options)
    return Tool(name, description, parameters.schemas.shown, fn, hints=parameters, **options)


def _with_stray_entries(summary: str, described: dict[str, str], fn: Any) -> str:
    """The summary, with what the docstring says under a name that is no parameter, such as a misspelt one."""
    if not described:
        return summary
    parameters = inspect.signature(_code_owner(fn)).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return summary  # The entries may be for its keys.
    strays = [f"{name}: {text}" for name, text in described.items() if name not in parameters and text not in summary]
    return "\n\n".join([summary, *strays]).strip()


def _parameters(fn: Any, name: str, described: dict[str, str]) -> Parameters:
    try:
        fields = [field._replace(description=described.get(field.name, field.description)) for field in _fields(fn)]
        return Parameters(fields)
    except ConfigError as error:
        raise type(error)(f"tool {name}: {error}") from None


class _LateTool(Tool):
    """A tool whose hints name a class that is defined further down. Its schema is derived when it is first read."""

    __slots__ = ()

    @classmethod
    def of(cls, name: str, description: str, fn: Any, options: dict[str, Any]) -> Tool:
        late = cls(name, description, {}, fn, **options)
        object.__delattr__(late, "schema")
        object.__delattr__(late, "hints")
        return late

    def __getattr__(self, name: str) -> Any:
        if name not in ("schema", "hints"):
            return super().__getattr__(name)  # type: ignore[misc]  # attrs adds it, for cached properties.
        parameters = _parameters(self.fn, self.name, describe(_docstring(self.fn))[1])
        object.__setattr__(self, "schema", parameters.schemas.shown)
        object.__setattr__(self, "hints", parameters)
        return getattr(self, name)


def source_of(fn: Any) -> Any:
    """The callable under any `functools.partial`. A partial that was given a name stands for itself."""
    while isinstance(fn, functools.partial) and not hasattr(fn, "__name__"):
        fn = fn.func
    return fn


def is_async(fn: Any) -> bool:
    """Whether `fn` is an async function, a partial of one, or an object with an async `__call__`."""
    fn = source_of(fn)
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


def parameters_of(fn: Any) -> list[inspect.Parameter]:
    """The parameters left to fill. What a partial has bound is hidden, since it may be a secret."""
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except ValueError:
        raise ConfigError("its signature cannot be read; wrap it in a function with type hints") from None
    if inspect.isfunction(fn) and parameters and parameters[0].name == "self":
        del parameters[0]  # A method, decorated in its class's body.
    bound = fn.keywords if isinstance(fn, functools.partial) else {}
    return [parameter for parameter in parameters if parameter.name not in bound]


def hint_of(fn: Any, parameter: inspect.Parameter) -> Any:
    """The type of one of `fn`'s parameters, with any string evaluated in `fn`'s module. Raises `ConfigError`."""
    annotation = parameter.annotation
    if is_context(annotation):
        return ToolContext
    function = inspect.unwrap(_code_owner(fn))
    try:
        return hints.resolve(annotation, getattr(function, "__globals__", {}))
    except hints.Undefined:
        # The context or its deps may be imported only under `TYPE_CHECKING`, and nothing here needs either.
        if isinstance(annotation, str) and re.match(_NAMES_THE_CONTEXT, annotation):
            return ToolContext
        raise


def is_context(hint: Any) -> bool:
    """Whether the hint is `ToolContext`: alone, in a union, annotated or under an alias."""
    hint = hints.bare(hint)
    members: Iterable[Any] = get_args(hint) if hints.is_union(hint) else (hint,)
    return any((get_origin(member) or member) is ToolContext for member in members)


def _code_owner(fn: Any) -> Any:
    """The function whose code runs when `fn` is called."""
    fn = inspect.unwrap(source_of(fn))
    if isinstance(fn, functools.partial):
        return _code_owner(fn.func)
    if inspect.isroutine(fn):
        return fn
    method = "__init__" if isinstance(fn, type) else "__call__"
    return inspect.getattr_static(fn, method)


def _docstring(fn: Any) -> str:
    source = source_of(fn)
    if inspect.isroutine(source) or isinstance(source, type):
        return source.__doc__ or ""
    method = type(source).__call__
    if inspect.isfunction(method) and method.__doc__:
        return method.__doc__
    return source.__doc__ or ""


def _fields(fn: Any) -> Iterable[hints.Field]:
    if inspect.isgeneratorfunction(_code_owner(fn)) or inspect.isasyncgenfunction(_code_owner(fn)):
        raise ConfigError("a generator cannot be a tool; return the result, and report progress with ctx.emit")
    for parameter in parameters_of(fn):
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.annotation is parameter.empty and not is_variadic:
            raise ConfigError(f"parameter {parameter.name} has no type hint")
        try:
            hint = hint_of(fn, parameter)
        except ConfigError as error:
            raise type(error)(f"{parameter.name}: {error}") from None
        if is_variadic:
            yield from _unpacked(parameter, hint)
        elif (get_origin(hint) or hint) is RunContext:
            raise ConfigError(f"{parameter.name}: a tool takes a ToolContext, not a RunContext")
        elif not is_context(hint):
            required = parameter.default is parameter.empty
            yield hints.with_field_info(hints.Field(parameter.name, hint, required, parameter.default))


def _unpacked(parameter: inspect.Parameter, hint: Any) -> list[hints.Field]:
    """The keys of the TypedDict in `**keywords: Unpack[...]`."""
    is_unpacked = get_origin(hint) in (typing.Unpack, typing_extensions.Unpack)
    if not (is_unpacked and parameter.kind is parameter.VAR_KEYWORD and hints.is_record(keys := get_args(hint)[0])):
        raise ConfigError(f"{parameter} has no schema; name each parameter, or use Tool with a JSON Schema")
    _, described = describe(keys.__doc__ or "")
    return [field._replace(description=described.get(field.name)) for field in hints.fields_of(keys)]
