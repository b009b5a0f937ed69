"""Which models a test has replaced. A run asks once, when it starts, and keeps the answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeAlias

from attrs import evolve

from agentrt._util.awaiting import has_running_loop
from agentrt.core.request import Model
from agentrt.runtime.blueprint import Blueprint

Replace: TypeAlias = Callable[[Model], Model]
"""Gives the model to use in place of this one, which may be itself. A replacement is never replaced again."""


class Blocks:
    """The open `with` blocks of one kind."""

    def __init__(self, name: str) -> None:
        self._in_context: ContextVar[Replace | None] = ContextVar(name, default=None)
        self._in_process: list[Replace] = []

    def current(self) -> Replace | None:
        """That of the innermost block around this code, or else of the newest that covers the process."""
        return self._in_context.get() or (self._in_process[-1] if self._in_process else None)

    @contextmanager
    def opened(self, replace: Replace) -> Iterator[None]:
        """A block in plain code covers the process. In async code that would mix up concurrent tasks."""
        with ExitStack() as undo:
            undo.callback(self._in_context.reset, self._in_context.set(replace))
            if not has_running_loop():
                self._in_process.append(replace)
                undo.callback(self._in_process.remove, replace)
            yield


overrides = Blocks("agentrt_override")
recordings = Blocks("agentrt_recording")


def current() -> Replace | None:
    """What replaces the models of a run that starts here. A recording is of the overriding model, however they nest."""
    override = overrides.current()
    record = recordings.current()
    if override is None or record is None:
        return override or record
    return lambda model: model if hasattr(model, "is_recorded") else record(override(model))


def with_models_replaced(blueprint: Blueprint, replace: Replace) -> Blueprint:
    """The blueprint with its own model replaced, and each one that its layers ask for."""

    def resolve_model(model: Model | str) -> Model:
        return replace(blueprint.resolve_model(model) if isinstance(model, str) else model)

    return evolve(blueprint, model=replace(blueprint.model), resolve_model=resolve_model)
