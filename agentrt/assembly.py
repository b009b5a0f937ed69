"""Settings become layers, guards and meters here. This is the only place that knows the built-in ones."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from agentrt.core.caching import ResponseCache
from agentrt.core.context import Guard, Layer, Meter, RunContext
from agentrt.core.errors import ConfigError, nearest_first
from agentrt.core.fields import checked, text
from agentrt.core.policy import Rewrite
from agentrt.core.request import Model
from agentrt.guards.turn_ceiling import turn_ceiling
from agentrt.middleware import Cache, EmptyReplyRecovery, Fallback, OutputValidation, Retry
from agentrt.middleware.output import OutputValidator
from agentrt.runtime.blueprint import Blueprint
from agentrt.runtime.limits import CallLimit

Instructions: TypeAlias = str | Callable[[RunContext], str | None] | Callable[[RunContext], Awaitable[str | None]]

_MOST_NAMES = 256


def layers(middleware: list[Layer], cache: ResponseCache | None, validator: OutputValidator | None) -> list[Layer]:
    """Outermost first. The built-in layers read each run's own settings, so one stack serves every run."""
    caching = [] if cache is None else [Cache(cache)]
    return [*middleware, OutputValidation(validator), Fallback(), *caching, EmptyReplyRecovery(), Retry()]


def meters(extra: list[Meter], ctx: RunContext) -> list[Meter]:
    most = ctx.policy.limits.max_model_calls
    return extra if most is None else [CallLimit(most, ctx.transcript.run.model_calls), *extra]


def complete(blueprint: Blueprint) -> Blueprint:
    """Check what only the settings together can show, before any model is called."""
    policy, names = blueprint.policy, [tool.name for tool in blueprint.tools]
    if isinstance(rule := policy.unknown_tool, Rewrite) and rule.name not in names:
        known = ", ".join(nearest_first(rule.name, names)) or "none"
        raise ConfigError(f"unknown_tool rewrites to {rule.name!r}, which is not a tool; the tools are {known}")
    for model in policy.fallback.models if policy.fallback else ():
        blueprint.resolve_model(model)
    return blueprint


def guards(extra: list[Guard]) -> list[Guard]:
    return [turn_ceiling, *extra]


async def system_prompt(instructions: Instructions | None, ctx: RunContext) -> tuple[str, str]:
    """The part that every run shares comes first, so that a provider can cache it."""
    added = instructions(ctx) if callable(instructions) else instructions
    if inspect.isawaitable(added):
        added = await added
    if not isinstance(added, str | None):
        raise ConfigError(f"instructions must give text or None, not {type(added).__name__}")
    return ctx.config.system_prompt or "", added or ""


class Models:
    """The models that an agent uses. A name is turned into a model once."""

    def __init__(self) -> None:
        self._named: dict[str, Model] = {}
        self._used: weakref.WeakValueDictionary[int, Model] = weakref.WeakValueDictionary()

    def resolve(self, model: Any) -> Model:
        if isinstance(model, str):
            if model not in self._named:
                from agentrt import providers

                if len(self._named) >= _MOST_NAMES:
                    del self._named[next(iter(self._named))]
                self._named[model] = providers.model(model)
            model = self._named[model]
        if id(model) not in self._used:
            if not isinstance(model, Model) or isinstance(model, type):
                raise ConfigError(
                    f'a model is "host:model" or an instance of a Model subclass, not {type(model).__name__}'
                )
            checked("a model's name", text, getattr(model, "name", None))
            self._used[id(model)] = model
        resolved: Model = model
        return resolved

    async def aclose(self) -> None:
        for model in list(self._used.values()):
            await model.aclose()
