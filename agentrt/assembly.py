"""Settings become layers, guards and meters here. This is the only place that knows the built-in ones."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from agentrt.core.context import Guard, Layer, RunContext
from agentrt.core.errors import ConfigError
from agentrt.core.request import Model
from agentrt.guards.turn_ceiling import turn_ceiling

Instructions: TypeAlias = str | Callable[[RunContext], str | None] | Callable[[RunContext], Awaitable[str | None]]

_MOST_NAMES = 256


def layers(middleware: list[Layer]) -> list[Layer]:
    """Outermost first."""
    return [*middleware]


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
            self._used[id(model)] = model
        resolved: Model = model
        return resolved

    async def aclose(self) -> None:
        for model in list(self._used.values()):
            await model.aclose()
