"""The tool call that the current code runs in, so that a run which the tool starts can find its ancestors."""

from __future__ import annotations

import asyncio
from contextvars import ContextVar

from agentrt.context.run import RunContext


class Caller:
    """One use of a tool's function, as a `with` block. Tasks and threads that the tool starts may outlive it."""

    __slots__ = ("_outer", "call_id", "loop", "run", "was_cancelled")

    def __init__(self, run: RunContext, call_id: str) -> None:
        self.run: RunContext | None = run
        """The run that made the call, or `None` once the function has returned."""
        self.call_id = call_id
        self.loop = asyncio.get_running_loop()
        """That run's event loop. A sync tool starts its runs on another."""
        self.was_cancelled = False
        """Whether the call was stopped or timed out. A sync tool's thread then goes on by itself."""

    def nearest(self) -> Caller | None:
        """This call or, once it has returned, the nearest one round it that has not."""
        caller: Caller | None = self
        while caller is not None and caller.run is None and not caller.was_cancelled:
            caller = caller._outer
        return caller

    def __enter__(self) -> None:
        self._outer = current_caller.get()
        current_caller.set(self)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.was_cancelled = kind is asyncio.CancelledError
        self.run = None
        current_caller.set(self._outer)


current_caller = ContextVar[Caller | None]("agentrt_caller", default=None)
"""Set while a tool's function runs."""
