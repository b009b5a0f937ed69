"""Asking the same model again after a failure that may pass."""

from __future__ import annotations

import asyncio
import random

from agentrt.events import RetryScheduled
from agentrt.extend import CallNext, ModelError, Request, Response, RunContext

LONGEST_WAIT_S = 60
"""The longest `Retry-After` that is waited for, in seconds. With a longer one, the model fails at once."""


class Retry:
    """Asks the same model again after a `ModelError` that may pass, as the run's `RunPolicy.retry` says.

    It waits for the host's `Retry-After`, or else backs off. It gives up at once if the host asks for more than a
    minute, or for a wait that would pass the run's deadline.
    """

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        policy = ctx.policy.retry
        backoff = policy.initial_backoff_s
        failures = 0
        while True:
            try:
                return await call_next(request)
            except ModelError as error:
                failures += 1
                if failures >= policy.max_attempts or not _is_retried(error, ctx):
                    raise
                backoff = min(backoff, policy.max_backoff_s)
                wait = _wait(error, backoff, ctx)
                if wait is None:
                    raise
                ctx.emit(RetryScheduled, request.model.name, failures, wait, type(error).__name__, error.status)
            await asyncio.sleep(wait)
            backoff *= policy.multiplier


def _is_retried(error: ModelError, ctx: RunContext) -> bool:
    rule = ctx.policy.retry.retry_on
    if rule is None:
        return error.retryable
    if callable(rule):
        return bool(rule(error))
    return error.status in rule


def _wait(error: ModelError, backoff: float, ctx: RunContext) -> float | None:
    """How many seconds to wait before the next attempt, or `None` to give up on this model."""
    if error.retry_after_s is not None:
        wait = error.retry_after_s
        if wait > LONGEST_WAIT_S or _passes_deadline(wait, ctx):
            return None
    else:
        wait = backoff
        if ctx.policy.retry.jitter:
            wait *= random.uniform(0.5, 1)
        if ctx.policy.fallback is not None and _passes_deadline(wait, ctx):
            return None  # Another model may yet answer in time.
    limit = ctx.policy.limits.max_model_calls
    if limit is not None and ctx.transcript.run.totals.model_calls >= limit:
        return 0  # The next attempt will raise `LimitExceeded`, and waiting would only delay that.
    return wait


def _passes_deadline(wait: float, ctx: RunContext) -> bool:
    return ctx.deadline is not None and asyncio.get_running_loop().time() + wait >= ctx.deadline
