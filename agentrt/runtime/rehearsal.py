"""Finding out what the application's layers would let a model see, with no request to one.

The request goes down the run's own stack, which then skips the built-in layers and stops short of the attempt.
"""

from __future__ import annotations

from contextvars import ContextVar

from agentrt.context.layers import CallNext
from agentrt.context.run import RunContext
from agentrt.core.messages import Response
from agentrt.core.request import Request


class _NotSent(BaseException):
    """The request has passed every layer. No layer's `except Exception` may take this for a failure."""


class Rehearsal:
    """One request's way through the layers of the run `ctx`. A run that one of them starts is not affected."""

    def __init__(self, ctx: RunContext) -> None:
        self.ctx = ctx
        self._passed: Request | None = None

    async def through(self, call_next: CallNext, request: Request) -> Request | None:
        """The request as the last layer passes it on, or `None` if one of them replies by itself."""
        token = current_rehearsal.set(self)
        try:
            await call_next(request)
        except* _NotSent:  # A layer may have passed the request on in a task group.
            pass
        finally:
            current_rehearsal.reset(token)
        return self._passed

    async def stop(self, request: Request) -> Response:
        """Stands for the attempt."""
        if self._passed is None:
            self._passed = request
        raise _NotSent


current_rehearsal = ContextVar[Rehearsal | None]("agentrt_rehearsal", default=None)
"""Set while layers are rehearsed."""
