"""Settings become layers and guards here. This is the only place that knows the built-in ones."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TypeAlias

from attrs import evolve

from agentrt._util.awaiting import awaited
from agentrt._util.text import nearest_first
from agentrt.context.budget import unpriced
from agentrt.context.layers import Guard, Layer
from agentrt.context.run import RunContext
from agentrt.core.caching import ResponseCache
from agentrt.core.errors import ConfigError
from agentrt.core.request import Model, Request
from agentrt.guards.boredom import boredom
from agentrt.guards.budget_cut import budget_cut
from agentrt.guards.date import Clock, date_change
from agentrt.guards.loop_guard import loop_guard
from agentrt.guards.step_review import step_review
from agentrt.guards.turn_ceiling import turn_ceiling
from agentrt.middleware import (
    BadCallRecovery,
    Cache,
    Compaction,
    EmptyReplyRecovery,
    Fallback,
    OutputValidation,
    RefusalRecovery,
    Retry,
)
from agentrt.runtime.blueprint import AgentFunction, Blueprint
from agentrt.settings.policy import Rewrite
from agentrt.tools import plan
from agentrt.tools.toolset import as_sources, fixed_tools

Instructions: TypeAlias = str | Callable[[RunContext], str | None] | Callable[[RunContext], Awaitable[str | None]]

_PLAN = evolve(plan)
"""The `plan` tool that `step_escalation` adds. It is a copy, so that it can be told from one that the user gave."""


def layers(middleware: list[Layer], cache: ResponseCache | None) -> list[Layer]:
    """Outermost first. The built-in layers read each run's own settings, so one stack serves every run."""
    caching = [] if cache is None else [Cache(cache)]
    recoveries: list[Layer] = [BadCallRecovery(), EmptyReplyRecovery(), RefusalRecovery(), Retry()]
    return [Compaction(), *middleware, OutputValidation(), Fallback(), *caching, *recoveries]


def guards(extra: list[Guard], clock: Clock | None) -> list[Guard]:
    """Those that end a run come first, so that no note is added to a run that is over."""
    dates: list[Guard] = [] if clock is None else [partial(date_change, clock)]
    return [budget_cut, turn_ceiling, loop_guard, *extra, boredom, step_review, *dates]


def complete(blueprint: Blueprint, earlier: Blueprint | None = None) -> Blueprint:
    """Add what the settings imply, and check what only all of them together can show, before any model is called."""
    config = blueprint.config
    sources = [source for source in blueprint.tool_sources if source is not _PLAN]
    if config.step_escalation and not any(tool.fn is plan.fn for tool in fixed_tools(sources)):
        sources.append(_PLAN)
    blueprint = evolve(blueprint, tool_sources=as_sources(sources))
    tools = blueprint.tools
    names = [tool.name for tool in tools]
    rule = blueprint.policy.unknown_tool
    if isinstance(rule, Rewrite) and rule.name not in names and not blueprint.has_toolsets:
        known = ", ".join(nearest_first(rule.name, names)) or "none"
        raise ConfigError(f"unknown_tool rewrites to {rule.name!r}, which is not a tool; the tools are {known}")
    if blueprint.output_validator and not any(isinstance(layer, OutputValidation) for layer in blueprint.layers):
        raise ConfigError("output_validator would never run: the stack has no OutputValidation layer")
    for model in _chain(blueprint):
        model.check(
            Request(model, tools=tools, max_tokens=config.max_tokens, effort=config.effort, thinking=config.thinking)
        )
    for model in _models_of(blueprint):
        if config.max_cost_usd is not None and model.prices is None:
            raise unpriced(model.name)
    if earlier is not None and config.system_prompt_file == earlier.config.system_prompt_file is not None:
        return blueprint  # The file was read when the agent was built.
    return evolve(blueprint, system_prompt=config.resolve_system_prompt() or "")


def _chain(blueprint: Blueprint) -> Iterator[Model]:
    """The models that may get a run's turns."""
    fallback = blueprint.policy.fallback
    return map(blueprint.resolve_model, (blueprint.model, *(fallback.models if fallback else ())))


def _models_of(blueprint: Blueprint) -> Iterator[Model]:
    """Every model that a run is known to use, its sub-agents' too."""
    summarisers = [layer.model for layer in blueprint.layers if isinstance(layer, Compaction) and layer.model]
    yield from _chain(blueprint)
    yield from map(blueprint.resolve_model, summarisers)
    for tool in blueprint.tools:
        if isinstance(tool.fn, AgentFunction):
            yield from _models_of(tool.fn.blueprint)


async def instructions_for(instructions: Instructions | None, ctx: RunContext) -> str | None:
    added: object = await awaited(instructions(ctx)) if callable(instructions) else instructions
    if not isinstance(added, str | None):
        raise ConfigError(f"instructions must give text or None, not {type(added).__name__}")
    return added
