"""Asking the same model again after a failure that may pass."""

from __future__ import annotations

import random

import anyio

from agentrt.context.layers import CallNext
from agentrt.context.run import RunContext
from agentrt.core.errors import ModelError
from agentrt.core.events import RetryScheduled
from agentrt.core.messages import Response
from agentrt.core.request import Request
from agentrt.settings.policy import RetryPolicy

LONGEST_WAIT_S = 60


class Retry:
    """Follows the run's `RunPolicy.retry`."""

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        policy = ctx.policy.retry
        backoff, failures = policy.initial_backoff_s, 0
        while True:
            try:
                return await call_next(request)
            except ModelError as error:
                failures += 1
                backoff = min(backoff, policy.max_backoff_s)
                wait = _wait(error, policy, backoff, ctx) if failures < policy.max_attempts else None
                if wait is None:
                    raise
                ctx.emit(RetryScheduled, request.model.name, failures, wait, type(error).__name__, error.status)
            await anyio.sleep(wait)
            backoff *= policy.multiplier


def _wait(error: ModelError, policy: RetryPolicy, backoff: float, ctx: RunContext) -> float | None:
    """How long to wait before the next try, or `None` to give up on this model."""
    rule = policy.retry_on
    if not (error.retryable if rule is None else rule(error) if callable(rule) else error.status in rule):
        return None
    asked = error.retry_after_s
    wait = backoff * (random.uniform(0.5, 1) if policy.jitter else 1) if asked is None else asked
    late = ctx.deadline is not None and anyio.current_time() + wait >= ctx.deadline
    if (asked or 0) > LONGEST_WAIT_S or (late and (asked is not None or ctx.policy.fallback is not None)):
        return None
    most = ctx.policy.limits.max_model_calls
    return (
        0 if most is not None and ctx.transcript.run.totals.model_calls >= most else wait
    )  # No use waiting to be refused.
