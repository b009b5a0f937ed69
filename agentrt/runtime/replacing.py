"""Which models a test has replaced. A run asks once, when it starts, and keeps the answer."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeAlias

from attrs import evolve

from agentrt.core.request import Model
from agentrt.runtime.blueprint import Blueprint

Replace: TypeAlias = Callable[[Model], Model]
"""Gives the model to use in place of this one, which may be itself. A replacement is never replaced again."""

in_context: ContextVar[Replace | None] = ContextVar("agentrt_replace", default=None)
"""That of the innermost `override` around this code."""
in_process: list[Replace] = []
"""Those that also hold for other threads and for tasks that were started earlier, the newest last."""


def current() -> Replace | None:
    """What replaces the models of a run that starts here, if anything does."""
    return in_context.get() or next(reversed(in_process), None)


def with_models_replaced(blueprint: Blueprint, replace: Replace) -> Blueprint:
    """The blueprint with its own model replaced, and each one that its layers ask for."""

    def resolve_model(model: Model | str) -> Model:
        return replace(blueprint.resolve_model(model) if isinstance(model, str) else model)

    return evolve(blueprint, model=replace(blueprint.model), resolve_model=resolve_model)
