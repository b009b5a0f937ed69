"""Finding out what the application's layers would let a model see, with no request to one."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from functools import partial

from attrs import evolve

from agentrt.context.layers import CallNext, Layer
from agentrt.context.run import RunContext
from agentrt.core.messages import Response
from agentrt.core.request import Request


class _NotSent(BaseException):
    """The request has passed every layer. No layer's `except Exception` may take this for a failure."""


async def rehearse(request: Request, layers: Sequence[Layer], ctx: RunContext) -> Request | None:
    """The request as the last of `layers` passes it on, or `None` if one of them replies by itself."""
    passed: list[Request] = []

    async def keep(request: Request) -> Response:
        passed.append(request)
        raise _NotSent

    stack: CallNext = keep
    for layer in reversed(layers):
        stack = partial(_through, layer, ctx, stack)
    try:
        await stack(request)
    except* _NotSent:  # A layer may have passed the request on in a task group.
        pass
    return passed[0] if passed else None


def _through(layer: Layer, ctx: RunContext, call_next: CallNext, request: Request) -> Awaitable[Response]:
    return layer(evolve(request, model=ctx.resolve_model(request.model)), ctx, call_next)
