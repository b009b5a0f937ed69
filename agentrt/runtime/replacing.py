"""Which models a test has replaced. A run asks once, when it starts, and keeps the answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol, TypeAlias, runtime_checkable

from attrs import evolve, frozen

from agentrt._util.awaiting import has_running_loop
from agentrt.core.request import Model
from agentrt.runtime.blueprint import Blueprint

Replace: TypeAlias = Callable[[Model], Model]
"""Gives the model to use in place of this one, which may be itself. A replacement is never replaced again."""


@runtime_checkable
class _Recorded(Protocol):
    """A model that a recording has put in another's place."""

    is_recorded: bool


@frozen(eq=False)
class _Block:
    replace: Replace
    outer: _Block | None
    """The block that this one was entered in."""
    in_plain_code: bool

    def lineage(self) -> list[_Block]:
        """This block and those around it."""
        return [self] if self.outer is None else [self, *self.outer.lineage()]


class Blocks:
    """The open `with` blocks of one kind.

    A block covers the whole process, since a worker or a server may have started before it. The exception is code in a
    block beside it, so that concurrent tasks can each have their own.
    """

    def __init__(self, name: str) -> None:
        self._own: ContextVar[_Block | None] = ContextVar(name, default=None)
        """The innermost block around this code, or around the start of its task. It may have ended since."""
        self._open: list[_Block] = []

    def current(self) -> Replace | None:
        """That of the newest block that covers this code."""
        own = self._own.get()
        if not self._open:
            return own.replace if own else None
        open_now = self._open.copy()  # Another thread may change the list.
        around = own.lineage() if own else []
        still_around = {block for block in around if block in open_now}
        for block in reversed(open_now):
            if block not in around and still_around.issubset(block.lineage()):
                return block.replace
        return own.replace if own else None

    def enclosing(self) -> Replace | None:
        """That of the block which a new one would be inside. Another task's is beside it."""
        block = self._own.get() or next((each for each in self._open[::-1] if each.in_plain_code), None)
        return block.replace if block else None

    @contextmanager
    def opened(self, replace: Replace) -> Iterator[None]:
        """Keep a block open."""
        block = _Block(replace, self._own.get(), in_plain_code=not has_running_loop())
        token = self._own.set(block)
        self._open.append(block)
        try:
            yield
        finally:
            self._open.remove(block)
            self._own.reset(token)


overrides = Blocks("agentrt_override")
recordings = Blocks("agentrt_recording")


def current() -> Replace | None:
    """What replaces the models of a run that starts here. A recording is of the overriding model, however they nest."""
    override = overrides.current()
    record = recordings.current()
    if override is None or record is None:
        return override or record
    return lambda model: model if isinstance(model, _Recorded) else record(override(model))


def with_models_replaced(blueprint: Blueprint, replace: Replace) -> Blueprint:
    """The blueprint with its own model replaced, and each one that its layers ask for."""

    def resolve_model(model: Model | str) -> Model:
        return replace(blueprint.resolve_model(model) if isinstance(model, str) else model)

    return evolve(blueprint, model=replace(blueprint.model), resolve_model=resolve_model)
