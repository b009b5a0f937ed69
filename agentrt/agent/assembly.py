"""Settings become layers and guards here. This is the only place that knows the built-in ones."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Protocol, TypeAlias, runtime_checkable

from attrs import evolve

from agentrt._util.awaiting import awaited
from agentrt._util.text import nearest_first
from agentrt.context.budget import unpriced
from agentrt.context.layers import Guard, Layer
from agentrt.context.run import RunContext
from agentrt.core.caching import ResponseCache
from agentrt.core.errors import ConfigError
from agentrt.core.media import needs_whole_chain
from agentrt.core.messages import UserMessage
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
from agentrt.runtime import replacing
from agentrt.runtime.blueprint import AgentFunction, Blueprint
from agentrt.runtime.handoff import check_transfers
from agentrt.runtime.hosting import for_its_model
from agentrt.settings.policy import Rewrite
from agentrt.tools import plan
from agentrt.tools.toolset import as_sources, fixed_tools

Instructions: TypeAlias = str | Callable[[RunContext], str | None] | Callable[[RunContext], Awaitable[str | None]]
"""What follows the system prompt: text, or a sync or async function of the run's context that gives it."""

_PLAN = evolve(plan)
"""The `plan` tool that `step_escalation` adds. It is a copy, so that it can be told from one that the user gave."""


BUILT_IN_LAYERS = (
    Compaction,
    OutputValidation,
    Fallback,
    Cache,
    BadCallRecovery,
    EmptyReplyRecovery,
    RefusalRecovery,
    Retry,
)
"""The classes of the layers that `layers` adds."""
_FIRST_GUARDS: tuple[Guard, ...] = (budget_cut, turn_ceiling, loop_guard)


def layers(middleware: list[Layer], cache: ResponseCache | None) -> list[Layer]:
    """The stack, outermost first. The built-in layers read each run's own settings, so it serves every run."""
    caching = [] if cache is None else [Cache(cache)]
    recoveries: list[Layer] = [BadCallRecovery(), EmptyReplyRecovery(), RefusalRecovery(), Retry()]
    return [Compaction(), *middleware, OutputValidation(), Fallback(), *caching, *recoveries]


def guards(extra: list[Guard], clock: Clock | None) -> list[Guard]:
    """All guards, in order. Those that end a run come first, so that no note is added to a run that is over."""
    dates: list[Guard] = [] if clock is None else [partial(date_change, clock)]
    return [*_FIRST_GUARDS, *extra, boredom, step_review, *dates]


def with_added_guards(blueprint: Blueprint, added: tuple[Guard, ...]) -> tuple[Guard, ...]:
    """The blueprint's guards, with `added` in place of those that the user gave it."""
    last = blueprint.guards[len(_FIRST_GUARDS) + len(blueprint.added_guards) :]
    return (*_FIRST_GUARDS, *added, *last)


def complete(blueprint: Blueprint, earlier: Blueprint | None = None) -> Blueprint:
    """Add what the settings imply, and raise `ConfigError` for settings that do not work together.

    `earlier` is the agent's own blueprint, when `blueprint` is a copy with one run's overrides.
    """
    blueprint = _with_plan_tool(blueprint)
    _check_rewrite(blueprint)
    if blueprint.name in check_transfers(blueprint.known_tools) and earlier is None:
        raise ConfigError(f"{blueprint.name} hands off to another agent of the same name; give each its own name")
    if blueprint.output_validator and not any(isinstance(layer, OutputValidation) for layer in blueprint.layers):
        raise ConfigError("output_validator would never run: the stack has no OutputValidation layer")
    _check_models(blueprint)
    models = list(_models_of(blueprint))
    if blueprint.config.max_cost_usd is not None:
        _check_priced(models)
    keyless_models = tuple(filter(_lack_of_key, models))
    return evolve(blueprint, keyless_models=keyless_models, system_prompt=_system_prompt(blueprint, earlier))


def _system_prompt(blueprint: Blueprint, earlier: Blueprint | None) -> str:
    prompt_file = blueprint.config.system_prompt_file
    if earlier is not None and prompt_file is not None and prompt_file == earlier.config.system_prompt_file:
        return earlier.system_prompt  # The file was read when the agent was built.
    parts = blueprint.config.resolve_system_prompt(), blueprint.fixed_instructions
    return "\n\n".join(filter(None, parts))


def _with_plan_tool(blueprint: Blueprint) -> Blueprint:
    """Add the `plan` tool if `step_escalation` needs it, and take it away again if a run turns that off."""
    sources = [source for source in blueprint.tool_sources if source is not _PLAN]
    if blueprint.config.step_escalation and not any(tool.fn is plan.fn for tool in fixed_tools(sources)):
        sources.append(_PLAN)
    return evolve(blueprint, tool_sources=as_sources(sources))


def _check_rewrite(blueprint: Blueprint) -> None:
    rule = blueprint.policy.unknown_tool
    if not isinstance(rule, Rewrite) or blueprint.has_toolsets:  # A toolset may yet give the tool.
        return
    names = [tool.name for tool in blueprint.tools]
    if rule.name not in names:
        known = ", ".join(nearest_first(rule.name, names)) or "none"
        raise ConfigError(f"unknown_tool rewrites to {rule.name!r}, which is not a tool; the tools are {known}")


def _check_models(blueprint: Blueprint) -> None:
    config = blueprint.config
    for model in blueprint.chain():
        request = Request(
            model,
            tools=blueprint.tools,
            response_format=blueprint.response_format,
            max_tokens=config.max_tokens,
            effort=config.effort,
            thinking=config.thinking,
            hosted_tools=blueprint.hosted_tools,
        )
        model.check(for_its_model(request) if request.hosted_tools else request)


def check_prices(blueprint: Blueprint) -> None:
    """Raise `ConfigError` if a known model has no prices, which a cap in money needs."""
    _check_priced(_models_of(blueprint))


def _check_priced(models: Iterable[Model]) -> None:
    for model in models:
        if model.prices is None:
            raise unpriced(model.name)


def check_model_keys(blueprint: Blueprint) -> None:
    """Raise `ConfigError` if a known model still has no key. One that a test replaces needs none."""
    for model in blueprint.keyless_models:
        replace = replacing.current()
        if lack := _lack_of_key(model if replace is None else replace(model)):
            raise ConfigError(lack)


@runtime_checkable
class _NeedsKey(Protocol):
    """A model whose host asks for a key."""

    def lack_of_key(self) -> str | None:
        """The error's text if it has none."""


def _lack_of_key(model: Model) -> str | None:
    return model.lack_of_key() if isinstance(model, _NeedsKey) else None


def check_media(blueprint: Blueprint, prompt: UserMessage) -> None:
    """Raise `ConfigError` for media in a run's prompt that every model of the chain must take, and one cannot."""
    for media in filter(needs_whole_chain, prompt.media):
        for model in blueprint.chain():
            if what := model.lack_of_media(media):
                raise ConfigError(f"{model.name} cannot be sent {what}; nothing was sent to any model")


def _models_of(blueprint: Blueprint) -> Iterator[Model]:
    """Every model that a run is known to use, its sub-agents' too."""
    summarisers = [layer.model for layer in blueprint.layers if isinstance(layer, Compaction) and layer.model]
    yield from blueprint.chain()
    yield from map(blueprint.resolve_model, summarisers)
    for tool in blueprint.known_tools:
        if isinstance(tool.fn, AgentFunction):
            yield from _models_of(tool.fn.blueprint)


async def instructions_for(instructions: Callable[[RunContext], object], ctx: RunContext) -> str | None:
    """What `instructions` gives for this run. Raises `ConfigError` unless that is text or `None`."""
    added: object = await awaited(instructions(ctx))
    if not isinstance(added, str | None):
        raise ConfigError(f"instructions must give text or None, not {type(added).__name__}")
    return added
