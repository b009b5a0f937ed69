"""The `tool` decorator and its options."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, Protocol, TypedDict, Unpack, overload

from attrs import evolve
from typing_extensions import ParamSpec, TypeVar

from agentrt.context.tool import ToolContext
from agentrt.core.errors import ConfigError
from agentrt.core.fields import check_keys
from agentrt.core.tool import Tool
from agentrt.tools.signature import tool_from

D = TypeVar("D", default=Any)
F = TypeVar("F", default=Any)
P = ParamSpec("P", default=...)
R = TypeVar("R", covariant=True, default=Any)

_GIVE_TOOLS = ("Store.memory", "MCPClient.tools", "MCPClient.toolset", "MCPClient.resource_tools")


class ToolOptions(TypedDict, total=False):
    """The keywords of `tool` and `Agent.as_tool`."""

    name: str
    """What the model calls the tool. By default the function's name."""
    description: str
    """What the model reads about the tool. By default it comes from the docstring."""
    timeout_s: float | None
    """Seconds after which the model is told that the outcome is unknown. By default there is no timeout."""
    sequential: bool
    """Whether a call runs alone, in its place in the order. By default a reply's calls run together."""
    idempotent: bool
    """Whether `resume` may run an interrupted call again."""
    verifies: bool
    """Whether a call counts as a check of the work in step review."""
    needs_approval: bool | Callable[[dict[str, Any], ToolContext], object]
    """Whether a call waits for a person: `True`, or a sync or async function of its arguments and context."""
    max_result_chars: int | Literal["run"] | None
    """The most characters of a result that the model gets whole. `None` is no limit, and by default it is the run's."""


# Each of these protocols matches one function twice: for its whole signature, and for the type of its `deps`.
# `Concatenate` would do both at once, but it loses the names of the parameters that it matches.


class _ContextFirst(Protocol[D, P, R]):
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, ctx: ToolContext[D], /, *args: Any, **kwargs: Any) -> Any: ...


class _ContextSecond(Protocol[D, P, R]):
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, first: Any, ctx: ToolContext[D], /, *args: Any, **kwargs: Any) -> Any: ...


class _Decorator(Protocol):
    """What `tool(...)` gives when it has only options."""

    @overload
    def __call__(self, fn: Tool[D, F], /) -> Tool[D, F]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, fn: _ContextFirst[D, P, R], /) -> Tool[D, Callable[P, R]]: ...
    @overload
    def __call__(self, fn: _ContextSecond[D, P, R], /) -> Tool[D, Callable[P, R]]: ...
    @overload
    def __call__(self, fn: Callable[P, R], /) -> Tool[Any, Callable[P, R]]: ...


@overload
def tool(fn: Tool[D, F], /, **options: Unpack[ToolOptions]) -> Tool[D, F]: ...  # type: ignore[overload-overlap]
@overload
def tool(fn: _ContextFirst[D, P, R], /, **options: Unpack[ToolOptions]) -> Tool[D, Callable[P, R]]: ...
@overload
def tool(fn: _ContextSecond[D, P, R], /, **options: Unpack[ToolOptions]) -> Tool[D, Callable[P, R]]: ...
@overload
def tool(fn: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[Any, Callable[P, R]]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(fn: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a sync or async function a `Tool`, as `@tool`, `@tool(...)` or `tool(fn, ...)`.

    ```python
    from agentrt import ToolContext, ToolError, tool

    @tool(timeout_s=5, idempotent=True)
    async def in_stock(ctx: ToolContext, item: str) -> int:
        "Count how many of an item are in stock."
        if item not in ctx.deps:
            raise ToolError(f"We do not sell {item}.")
        return ctx.deps[item]
    ```

    The schema comes from the type hints, and the descriptions from a Google, NumPy or Sphinx docstring. A `ToolContext`
    parameter is hidden from the model. The tool can still be called like the function. A function that needs no
    options can go in `tools=` as it is.

    Args:
        fn: A function, method, callable object or `functools.partial`. For a `Tool`, the result is a changed copy.
        name: What the model calls the tool. By default the function's name.
        description: What the model reads about the tool. By default it comes from the docstring.
        timeout_s: Seconds after which the model is told that the outcome is unknown. By default there is no timeout.
        sequential: Whether a call runs alone, in its place in the order. By default a reply's calls run together.
        idempotent: Whether `resume` may run an interrupted call again. By default it may not.
        verifies: Whether a call counts as a check of the work in step review. By default it does not.
        needs_approval: Whether a call waits for a person's decision: `True`, or a sync or async function of the
            validated arguments and the `ToolContext`. By default no call waits.
        max_result_chars: The most characters of a result that the model gets whole. Of a larger one it gets a preview,
            and reads the rest with `recall`. `None` is no limit. By default it is `"run"`, the run's own limit.

    Raises:
        ConfigError: An option is wrong, or a parameter has no hint or has a type that JSON cannot carry.
    """
    check_keys("tool", options, ToolOptions.__annotations__)
    if fn is None:
        return functools.partial(tool, **options)
    if isinstance(fn, Tool):
        return evolve(fn, **options)
    if hasattr(type(fn), "as_handoff") or getattr(fn, "__qualname__", "") in ("Agent.as_handoff", "Agent.as_tool"):
        raise ConfigError("an agent becomes a tool with agent.as_tool(description=...) or .as_handoff(description=...)")
    if getattr(fn, "__qualname__", "") in _GIVE_TOOLS:
        raise ConfigError(f"{fn.__name__} gives tools when it is called: write {fn.__name__}(), not {fn.__name__}")
    if not callable(fn):
        raise ConfigError(f"a tool is a function or a Tool, not {type(fn).__name__}")
    return tool_from(fn, options)
