"""Tools that depend on the run, and the one place where a run's tools are resolved."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, Protocol, TypeAlias

from agentrt._util.awaiting import awaited
from agentrt.context.run import RunContext
from agentrt.context.tool_provider import ToolProvider
from agentrt.core.errors import ConfigError
from agentrt.core.hosted import Hosted
from agentrt.core.tool import Needs, Tool, ToolList
from agentrt.tools.binding import as_tool, check_names, listed
from agentrt.tools.fallbacks import with_checked_fallback


class PlainFunction(Protocol):
    """For type checkers: anything callable but a `Tool`, which hides the `__sizeof__` that every object has."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def __sizeof__(self) -> int: ...


ToolLike: TypeAlias = Tool[Needs] | Hosted | ToolProvider | PlainFunction | type
"""A `Tool`, a function to make one from, a hosted tool, or what `Store.memory` gives."""

Made: TypeAlias = dict[Hashable, Tool]
"""The tools that have been made from functions, by function."""

_MOST_REMEMBERED = 4096


class Toolset(Generic[Needs]):
    """Tools that `fn(ctx)`, sync or async, gives for a run. It is asked before each turn, and again on `resume`.

    ```python
    def by_role(ctx: RunContext[User]) -> list:
        return [look_up, refund] if ctx.deps.is_admin else [look_up]

    agent = Agent(model, tools=[Toolset(by_role)])
    ```

    `fn` runs on the event loop, so a slow one should be async.
    """

    def __init__(
        self, fn: Callable[[RunContext[Needs]], Iterable[ToolLike[Needs]] | Awaitable[Iterable[ToolLike[Needs]]]]
    ) -> None:
        try:
            inspect.signature(fn).bind(None)
        except (TypeError, ValueError):
            raise ConfigError("Toolset takes a function of the run's context, which gives a list of tools") from None
        self._fn: Callable[[RunContext], Any] = fn
        # These three spare later runs the same work. None of them holds a function that was made for one run.
        self._of_function: Made = {}
        self._memos: dict[Hashable, dict[str, Any]] = {}
        self._orders: dict[Hashable, list[str]] = {}

    async def _tools(self, ctx: RunContext, made: Made) -> list[Tool | Hosted]:
        given = list(listed(await awaited(self._fn(ctx)), "what a Toolset's function gives"))
        tools = [self._as_tool(item, made) for item in given if not isinstance(item, Hosted)]
        check_names(tools)
        hosted = [
            with_checked_fallback(item, partial(self._as_tool, made=made)) for item in given if isinstance(item, Hosted)
        ]
        return [*self._in_first_order(tools), *hosted]

    def _as_tool(self, item: Callable[..., Any] | ToolProvider, made: Made) -> Tool:
        if isinstance(item, Toolset | ToolProvider):
            raise ConfigError("a Toolset's function gives tools, not another Toolset; put both in tools=")
        if not inspect.isroutine(item):
            return as_tool(item, self._share_memo)
        # A closure or a method may hold a user's data, so only a module's own function is kept between runs.
        is_of_module = inspect.isfunction(item) and item.__closure__ is None and "<locals>" not in item.__qualname__
        known = self._of_function if is_of_module else made
        if (tool := known.get(item)) is None:
            tool = as_tool(item, self._share_memo)
            _remember(known, item, tool)
        return tool

    def _share_memo(self, tool: Tool) -> None:
        """Let a newly built tool reuse the validator and encoded forms of an earlier one with the same declaration."""
        key = tool.fingerprint, tool.hints is None
        if (memo := self._memos.get(key)) is not tool.memo:
            tool.memo.update(memo or {})
            _remember(self._memos, key, tool.memo)

    def _in_first_order(self, tools: list[Tool]) -> list[Tool]:
        """The tools in the order that these names first came in. Another order would break the prompt cache."""
        by_name = {tool.name: tool for tool in tools}
        key = frozenset(by_name)
        if (order := self._orders.get(key)) is None:
            _remember(self._orders, key, list(by_name))
            return tools
        return [by_name[name] for name in order]


def _remember(cache: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    if len(cache) >= _MOST_REMEMBERED:
        cache.clear()
    cache[key] = value


class Deferred(Toolset[Needs]):
    """What `defer` gives. It puts none of its tools in a request: `stand_ins` are listed for them."""

    def __init__(self, given: Iterable[ToolLike[Needs] | Toolset[Needs]], stand_ins: tuple[Tool, ...]) -> None:
        super().__init__(lambda ctx: ())
        self.stand_ins = stand_ins
        """The tools that find and call these."""
        self.toolsets: list[Toolset[Any]] = []
        """Those that give more tools for each run."""
        tools: list[Tool] = []
        for item in listed(given, "what defer is given"):
            if isinstance(item, Deferred):
                tools += item.fixed.values()
                self.toolsets += item.toolsets
            elif isinstance(item, Toolset):
                self.toolsets.append(item)
            elif isinstance(item, ToolProvider):
                self.toolsets.append(Provided(item))
            else:
                tools.append(as_tool(_deferrable(item)))
        check_names(tools)
        self.fixed: dict[str, Tool] = {tool.name: tool for tool in tools}
        """By name, the tools that do not come from a toolset."""

    async def _tools(self, ctx: RunContext, made: Made) -> list[Tool | Hosted]:
        return []


def _deferrable(item: Any) -> Any:
    if isinstance(item, Hosted):
        raise ConfigError(f"{type(item).__name__} is run by the host, so it cannot be deferred; put it in tools=")
    return item


async def resolve_deferred(
    sources: Iterable[Deferred[Any]], own: Sequence[Tool], ctx: RunContext, made: Made
) -> dict[str, Tool]:
    """The run's deferred tools as of now, by name. There may be hundreds, so a `Tool` is checked only once found."""
    by_name = {tool.name: tool for tool in own}
    for source in sources:
        _add_new(by_name, source.fixed)
        for toolset in source.toolsets:
            given = listed(await awaited(toolset._fn(ctx)), "what a Toolset's function gives")
            tools = [item if type(item) is Tool else toolset._as_tool(_deferrable(item), made) for item in given]
            named = {tool.name: tool for tool in tools}
            if len(named) < len(tools):
                check_names(tools)
            _add_new(by_name, named)
    for tool in own:
        del by_name[tool.name]
    return by_name


def _add_new(by_name: dict[str, Tool], more: dict[str, Tool]) -> None:
    if not by_name.keys().isdisjoint(more.keys()):
        check_names([*by_name.values(), *more.values()])
    by_name |= more


ToolSource: TypeAlias = Tool | Hosted | Toolset[Any]
"""An item of `tools=` once it has been checked: a tool, or a toolset that gives some for each run."""


def as_sources(given: Iterable[ToolLike | Toolset[Any]]) -> tuple[ToolSource, ...]:
    """What was passed as `tools=`, checked, with each function made a tool."""
    sources = [_as_source(item) for item in listed(given, "tools")]
    _check_together(sources)
    if deferred := [source for source in sources if isinstance(source, Deferred)]:
        sources += [tool for tool in deferred[0].stand_ins if not any(tool is source for source in sources)]
        check_names([*fixed_tools(sources), *(tool for source in deferred for tool in source.fixed.values())])
    return tuple(sources)


class Provided(Toolset[Any]):
    """The toolset that a `ToolProvider` stands for."""

    def __init__(self, provider: ToolProvider) -> None:
        super().__init__(provider.tools)


def check_providers(sources: Iterable[ToolSource], ctx: RunContext) -> None:
    """Let each `ToolProvider` refuse a run before it starts, since a guard may call a model before the first turn."""
    for source in sources:
        if isinstance(source, Provided):
            source._fn(ctx)
        elif isinstance(source, Deferred):
            check_providers(source.toolsets, ctx)


def _as_source(item: ToolLike | Toolset[Any]) -> ToolSource:
    if isinstance(item, Toolset):
        return item
    if isinstance(item, ToolProvider):
        return Provided(item)
    if isinstance(item, Hosted):
        return with_checked_fallback(item)
    return as_tool(item)


def _check_together(sources: Sequence[ToolSource]) -> None:
    check_names(fixed_tools(sources))
    kinds = [hosted.kind for hosted in hosted_tools(sources) if hosted.kind != "other"]
    if repeated := {kind for kind in kinds if kinds.count(kind) > 1}:
        raise ConfigError(f"the tools have {min(repeated)} twice, and a host takes only one")


def fixed_tools(sources: Iterable[ToolSource]) -> ToolList:
    """The functions among the sources, with the fallbacks of hosted tools."""
    functions = (source.fallback if isinstance(source, Hosted) else source for source in sources)
    return ToolList(function for function in functions if isinstance(function, Tool))


def hosted_tools(sources: Iterable[ToolSource]) -> tuple[Hosted, ...]:
    """The hosted tools among the sources."""
    return tuple(source for source in sources if isinstance(source, Hosted))


async def resolve_tools(sources: Iterable[ToolSource], ctx: RunContext, made: Made) -> list[ToolSource]:
    """The run's tools as of now, in the order of their sources. `made` is the run's own, and starts empty."""
    tools: list[ToolSource] = []
    for source in sources:
        if isinstance(source, Toolset):
            tools += await source._tools(ctx, made)
        else:
            tools.append(source)
    _check_together(tools)
    return tools
