"""A `Tool` from a plain function: the schema from its hints, the descriptions from its docstring."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable
from typing import Any, get_args, get_origin

from agentrt.context.run import RunContext
from agentrt.context.tool import ToolContext
from agentrt.core.errors import ConfigError
from agentrt.core.tool import Tool
from agentrt.schema import hints
from agentrt.schema.derive import object_schema
from agentrt.schema.docstrings import describe


def tool_from(fn: Any, options: dict[str, Any]) -> Tool:
    """The tool for this callable. `options` are those of `tool`."""
    source = source_of(fn)
    name = options.pop("name", None) or getattr(source, "__name__", type(source).__name__)
    if name == "<lambda>":
        raise ConfigError("a lambda needs a name to be a tool: use tool(fn, name=...)")
    summary, described = describe(_docstring(fn))
    try:
        fields = [field._replace(description=described.get(field.name)) for field in _fields(fn)]
        schema = object_schema(fields)
    except ConfigError as error:
        raise ConfigError(f"tool {name}: {error}") from None
    description = options.pop("description", summary)
    return Tool(name, description, schema, fn, hints={field.name: field.hint for field in fields}, **options)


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
    function = inspect.unwrap(_code_owner(fn))
    return hints.resolve(parameter.annotation, getattr(function, "__globals__", {}))


def is_context(hint: Any) -> bool:
    """Whether the hint is `ToolContext`, alone or in a union."""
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
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise ConfigError(f"{parameter} has no schema; name each parameter, or use Tool with a JSON Schema")
        if parameter.annotation is parameter.empty:
            raise ConfigError(f"parameter {parameter.name} has no type hint")
        try:
            hint = hint_of(fn, parameter)
        except ConfigError as error:
            raise ConfigError(f"{parameter.name}: {error}") from None
        if (get_origin(hint) or hint) is RunContext:
            raise ConfigError(f"{parameter.name}: a tool takes a ToolContext, not a RunContext")
        if type(parameter.default).__name__ == "FieldInfo":
            raise ConfigError(f"{parameter.name}: write Field(...) inside Annotated[...], not as the default")
        if not is_context(hint):
            yield hints.Field(parameter.name, hint, parameter.default is parameter.empty, parameter.default)
