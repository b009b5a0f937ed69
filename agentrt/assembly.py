"""Settings become layers, guards and meters here. This is the only place that knows the built-in ones."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from agentrt.core.context import Guard, Layer, RunContext
from agentrt.core.errors import ConfigError
from agentrt.core.request import Model
from agentrt.guards.turn_ceiling import turn_ceiling

Instructions: TypeAlias = str | Callable[[RunContext], str | None] | Callable[[RunContext], Awaitable[str | None]]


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
    """The models that an agent uses."""

    def resolve(self, model: Any) -> Model:
        if not isinstance(model, Model):
            raise ConfigError(f"a model is an instance of a Model subclass, not {type(model).__name__}")
        return model
