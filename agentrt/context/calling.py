"""The tool call that the current code runs in, so that a run which the tool starts can find its ancestors."""

from __future__ import annotations

import asyncio
from contextvars import ContextVar

from agentrt.context.run import RunContext


class Caller:
    """One use of a tool's function, as a `with` block. Tasks and threads that the tool starts may outlive it."""

    __slots__ = ("_outer", "call_id", "loop", "run")

    def __init__(self, run: RunContext, call_id: str) -> None:
        self.run: RunContext | None = run
        """The run that made the call, or `None` once the function has returned."""
        self.call_id = call_id
        self.loop = asyncio.get_running_loop()
        """That run's event loop. A sync tool starts its runs on another."""

    def __enter__(self) -> None:
        self._outer = current_caller.get()
        current_caller.set(self)

    def __exit__(self, *_: object) -> None:
        self.run = None
        current_caller.set(self._outer)


current_caller = ContextVar[Caller | None]("agentrt_caller", default=None)
"""Set while a tool's function runs."""
