"""Asking other models when one fails, with a breaker that spares runs the wait for a model that is down."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Hashable, Iterable

from attrs import define, evolve

from agentrt.context.layers import CallNext
from agentrt.context.run import RunContext
from agentrt.core.errors import ContextOverflow, ModelError
from agentrt.core.events import FallbackUsed
from agentrt.core.fields import checked, integer, positive
from agentrt.core.messages import Response
from agentrt.core.request import TURN, Model, Request

_MOST_TRACKED = 1024


@define
class _Health:
    failures: int = 0
    next_probe: float = 0


class Fallback:
    """Follows the run's `RunPolicy.fallback`.

    After `failures` transient failures in a row a model goes to the back of the chain. One call tries it first again
    every `probe_after_s`.
    """

    def __init__(self, *, failures: int = 3, probe_after_s: float = 30) -> None:
        self._failures: int = checked("failures", integer(1), failures)
        self._probe_after_s: float = checked("probe_after_s", positive, probe_after_s)
        self._failing: dict[Hashable, _Health] = {}

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        if (policy := ctx.policy.fallback) is None:
            return await call_next(request)
        chain = [request.model, *(m for m in map(ctx.resolve_model, policy.models) if m is not request.model)]
        waiting = deque((model, True) for model in chain)
        failed: list[tuple[Model, ModelError]] = []
        while waiting:
            model, may_skip = waiting.popleft()
            if may_skip and any(fresh for _, fresh in waiting) and self._is_down(model):
                waiting.append((model, False))
                ctx.emit(FallbackUsed, model.name, waiting[0][0].name, None, None)
                continue
            try:
                response = await call_next(request if model is request.model else evolve(request, model=model))
            except ModelError as error:
                self._note(model, transient=error.retryable)
                if model is request.model and _can_be_compacted(error, request, ctx):
                    raise
                failed.append((model, error))
                if waiting:
                    ctx.emit(FallbackUsed, model.name, waiting[0][0].name, type(error).__name__, error.status)
            else:
                if not response.from_cache:
                    self._note(model, transient=False)
                return response
        raise _together(failed) from failed[-1][1]

    def _is_down(self, model: Model) -> bool:
        health = self._failing.get(model.account) if self._failing else None
        if health is None or health.failures < self._failures:
            return False
        if (now := asyncio.get_running_loop().time()) < health.next_probe:
            return True
        health.next_probe = now + self._probe_after_s  # This call is the probe, and others go on skipping.
        return False

    def _note(self, model: Model, *, transient: bool) -> None:
        health = self._failing.pop(model.account, None) if self._failing else None
        if transient:
            health = self._failing[model.account] = health or _Health()
            health.failures += 1
            health.next_probe = asyncio.get_running_loop().time() + self._probe_after_s
            if len(self._failing) > _MOST_TRACKED:
                del self._failing[next(iter(self._failing))]


def _can_be_compacted(error: ModelError, request: Request, ctx: RunContext) -> bool:
    is_on = ctx.config.compact_at(request.model.context_window) is not None
    return is_on and isinstance(error, ContextOverflow) and request.purpose == TURN


def _together(failed: list[tuple[Model, ModelError]]) -> ModelError:
    errors = [error for _, error in failed]
    message = "every model failed: " + "; ".join(f"[{model.name}] {error}" for model, error in failed)
    if all(isinstance(error, ContextOverflow) for error in errors):
        overflow = ContextOverflow(message, status=errors[-1].status)
        overflow.context_window = largest_window(errors)
        together: ModelError = overflow
    else:
        together = ModelError(message, retryable=any(error.retryable for error in errors), status=errors[-1].status)
    # The content is to blame only if no model would take it. One that was down might have.
    together.prompt_refused = all(error.prompt_refused for error in errors)
    together.refused_for = errors[0].refused_for
    together.causes = tuple(errors)
    return together


def largest_window(errors: Iterable[ModelError]) -> int | None:
    """The largest window that is known among the models that overflowed."""
    return max((error.context_window or 0 for error in errors if isinstance(error, ContextOverflow)), default=0) or None
