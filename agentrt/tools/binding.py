"""From a model's arguments to a call of the tool's function."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import weakref
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from agentrt._util import digits, imports
from agentrt._util.awaiting import awaited
from agentrt.context.tool import ToolContext
from agentrt.core.errors import ConfigError
from agentrt.core.hosted import Hosted
from agentrt.core.messages import ToolCall
from agentrt.core.tool import Tool
from agentrt.schema.validate import Invalid, Validator
from agentrt.tools.function import tool
from agentrt.tools.signature import Parameters, hint_of, is_async, is_context, parameters_of, source_of

MAX_THREADS = 64
"""How many sync tools can run at once for one event loop."""

# A thread cannot be interrupted. An executor counts it until it really ends, so timeouts cannot pile threads up.
_executors: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, ThreadPoolExecutor] = weakref.WeakKeyDictionary()


class Binding:
    """How to check a tool's arguments and call its function. It is worked out once for each tool."""

    def __init__(self, spec: Tool) -> None:
        self._fn = spec.fn
        self._hints = spec.hints
        check_approval_rule(spec.needs_approval)
        self._is_async = is_async(spec.fn)
        schema = spec.schema
        if isinstance(spec.hints, Parameters) and schema is spec.hints.schemas.shown:  # Not so if a layer narrowed it.
            schema = spec.hints.schemas.checked
        self._checks_all = schema is spec.schema
        """Whether the schema judges every argument. If not, Pydantic judges some."""
        memo = spec.memo if self._checks_all else spec.fn_memo
        if "validator" not in memo:
            memo["validator"] = Validator(schema, derived=spec.hints is not None)
        self._validator: Validator = memo["validator"]
        parameters = parameters_of(spec.fn)
        self._positional = [parameter for parameter in parameters if parameter.kind is parameter.POSITIONAL_ONLY]
        self._defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        self._contexts: list[str] = []
        """The parameters that get the `ToolContext`."""
        self._needed: set[str] = set()
        """For a hand-written schema, the function's parameters that have no default."""
        self._accepted: set[str] | None = None
        """For a hand-written schema, the keywords that the function takes. `None` if it takes any."""
        filled = {field.name for field in (spec.hints or {}).values()}
        for parameter in parameters:
            with suppress(ConfigError):  # A raw tool's other hints need not resolve.
                if parameter.name not in filled and is_context(hint_of(spec.fn, parameter)):
                    self._contexts.append(parameter.name)
        if spec.hints is None:
            self._check_signature(spec, parameters)
        elif inspect.isfunction(spec.fn) and "self" in inspect.signature(spec.fn).parameters:
            raise ConfigError("it is a method; take it from an instance, not from the class")

    def _check_signature(self, spec: Tool, parameters: list[inspect.Parameter]) -> None:
        """Raise `ConfigError` unless the function can be called with the properties of a hand-written schema."""
        variadic = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
        named = [each for each in parameters if each.kind not in variadic and each.name not in self._contexts]
        properties = spec.schema.get("properties", {})
        self._needed = {parameter.name for parameter in named if parameter.default is parameter.empty}
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            self._accepted = {parameter.name for parameter in named}
            if extra := properties.keys() - self._accepted:
                raise ConfigError(f"fn is called with keyword arguments, and it has no parameter {min(extra)!r}")
        if "properties" in spec.schema and (missing := self._needed - properties.keys()):
            raise ConfigError(
                f"fn needs {min(missing)!r}, which is not in the schema; it is called with keyword arguments"
            )

    def plainly_takes(self, given: dict[str, Any]) -> bool:
        """Whether the schema alone shows that these arguments need no repair."""
        return self._checks_all and self._validator.accepts(given)

    async def arguments(self, call: ToolCall, *, fits_schema: bool = False) -> dict[str, Any]:
        """A copy of the call's arguments, checked and made the values that the function takes. Raises `Invalid`.

        `fits_schema` says that `plainly_takes` has passed them, and that nothing can have changed them since.
        """
        structure = await imports.load("agentrt.schema.structure")
        given = call.arguments
        if not fits_schema:
            self._validator.check(given, "arguments")
        if self._hints is not None:
            as_written = digits.joined(given, call.digits)
            structured: dict[str, Any] = structure.structure_fields(as_written, self._hints)
            return structured
        # A raw schema may allow what its function cannot take.
        if missing := self._needed - given.keys():
            raise Invalid(f"{min(missing)!r} is required")
        if self._accepted is not None and (extra := given.keys() - self._accepted):
            raise Invalid(f"{min(extra)[:100]!r} was unexpected")
        return call.detached().arguments

    def with_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments, and the function's default for each one that the model left out."""
        defaults = {name: value for name, value in self._defaults.items() if name not in self._contexts}
        return {**defaults, **arguments}

    async def call(self, arguments: dict[str, Any], context: Callable[[], ToolContext]) -> Any:
        """Call the function, in a thread if it is sync. It changes `arguments`, so pass a dict of its own."""
        for name in self._contexts:
            arguments[name] = context()
        positional = [arguments.pop(parameter.name, parameter.default) for parameter in self._positional]
        if self._is_async:
            return await self._fn(*positional, **arguments)
        loop = asyncio.get_running_loop()
        if loop not in _executors:
            _executors[loop] = ThreadPoolExecutor(MAX_THREADS, "agentrt-tool")
        in_context = contextvars.copy_context().run
        value = await loop.run_in_executor(_executors[loop], in_context, self._call_sync, positional, arguments)
        return await awaited(value)

    def _call_sync(self, positional: list[Any], arguments: dict[str, Any]) -> Any:
        try:
            return self._fn(*positional, **arguments)
        except StopIteration as error:  # asyncio refuses to set this exception on a future.
            raise RuntimeError("the tool raised StopIteration") from error


def check_approval_rule(rule: object) -> None:
    """Raise `ConfigError` if `rule` is a function that cannot be called as a tool's `needs_approval`."""
    if callable(rule):
        try:
            inspect.signature(rule).bind({}, None)
        except TypeError:
            raise ConfigError("needs_approval is called with the arguments and the context") from None


def binding_of(spec: Tool) -> Binding:
    """The tool's binding, made on first use. Raises `ConfigError` if its schema or function cannot be used."""
    if "binding" not in spec.fn_memo:
        _ = spec.schema  # One that was put off is derived now. Its error already names the tool.
        try:
            spec.fn_memo["binding"] = Binding(spec)
        except ConfigError as error:
            raise ConfigError(f"tool {spec.name}: {error}") from None
    binding: Binding = spec.fn_memo["binding"]
    return binding


def as_tool(item: Tool | Callable[..., Any], before_check: Callable[[Tool], None] | None = None) -> Tool:
    """A checked tool. `before_check` sees it first, and may fill its `memo` to spare the check its work."""
    if isinstance(item, type) and issubclass(item, Hosted):
        raise ConfigError(f"a hosted tool is an instance: write {item.__name__}(), not {item.__name__}")
    spec = item if isinstance(item, Tool) else tool(item)
    if before_check is not None:
        before_check(spec)
    binding_of(spec)
    return spec


def listed(given: Any, what: str) -> Iterable[Any]:
    """`given`, if it can stand for a list. Otherwise raises a `ConfigError` that calls it `what`."""
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise ConfigError(f"{what} must be a list, not {type(given).__name__}")
    return given


def check_names(tools: Iterable[Tool]) -> None:
    """Raise `ConfigError` if two tools have one name."""
    by_name: dict[str, Tool] = {}
    for spec in tools:
        if spec.name in by_name:
            raise ConfigError(f"two tools are named {spec.name}: {_origin(by_name[spec.name])} and {_origin(spec)}")
        by_name[spec.name] = spec


class KnowsItsOrigin:
    """A tool's function that is one of many alike, such as those of an MCP server."""

    origin: str
    """Where the tool comes from, for an error. It holds no secret."""


def _origin(spec: Tool) -> str:
    source = source_of(spec.fn)
    if isinstance(source, KnowsItsOrigin):
        return source.origin
    return f"{source.__module__}.{getattr(source, '__qualname__', type(source).__qualname__)}"
