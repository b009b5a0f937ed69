"""Asking other models when one fails, with a breaker that spares runs the wait for a model that is down."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Hashable, Iterable

from attrs import evolve

from agentrt.events import FallbackUsed
from agentrt.extend import (
    TURN,
    CallNext,
    ContextOverflow,
    Model,
    ModelError,
    Request,
    Response,
    RunContext,
    checked,
    integer,
    positive,
)

_MOST_TRACKED = 1024
"""The breaker remembers this many accounts, and forgets the one whose last failure is the oldest."""


class _Health:
    """What the breaker knows of an account whose last request failed."""

    def __init__(self) -> None:
        self.failures = 0
        """Transient failures in a row."""
        self.next_probe = 0.0
        """When a request may try it first again, on the event loop's clock."""


class _Failure:
    """How one model of the chain failed."""

    def __init__(self, model: Model, error: ModelError) -> None:
        self.model = model
        self.error = error


class Fallback:
    """After a `ModelError`, asks the models of the run's `RunPolicy.fallback` in order.

    After `failures` transient failures in a row a model goes to the back of the chain. One request tries it first
    again every `probe_after_s` seconds. If every model fails, the `ModelError` has each one's error in `causes`.

    ```python
    def patient(layers):
        return [Fallback(failures=10) if isinstance(layer, Fallback) else layer for layer in layers]


    agent = Agent(model, policy=RunPolicy(fallback=FallbackPolicy([spare])), stack=patient)
    ```
    """

    def __init__(self, *, failures: int = 3, probe_after_s: float = 30) -> None:
        self._failures: int = checked("failures", integer(1), failures)
        self._probe_after_s: float = checked("probe_after_s", positive, probe_after_s)
        self._failing: dict[Hashable, _Health] = {}

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        policy = ctx.policy.fallback
        if policy is None:
            return await call_next(request)
        spares = [model for model in map(ctx.resolve_model, policy.models) if model is not request.model]
        waiting = deque([request.model, *spares])
        not_yet_seen = len(waiting)
        failed: list[_Failure] = []
        while waiting:
            model = waiting.popleft()
            not_yet_seen -= 1
            # A model is put off once at most, and only in favour of one that has not been put off itself.
            if not_yet_seen > 0 and self._should_put_off(model):
                waiting.append(model)
                ctx.emit(FallbackUsed, model.name, waiting[0].name, None, None)
                continue
            is_first_choice = model is request.model
            sent = request if is_first_choice else evolve(request, model=model)
            try:
                response = await call_next(sent)
            except ModelError as error:
                self._update_health(model, failed_transiently=error.retryable)
                if is_first_choice and _can_be_compacted(error, request, ctx):
                    raise
                failed.append(_Failure(model, error))
                if waiting:
                    ctx.emit(FallbackUsed, model.name, waiting[0].name, type(error).__name__, error.status)
            else:
                if not response.from_cache:
                    self._update_health(model, failed_transiently=False)
                return response
        raise _combined(failed) from failed[-1].error

    def _should_put_off(self, model: Model) -> bool:
        """Whether the model is down. If a probe is due, this request becomes it, and others go on putting it off."""
        if not self._failing:
            return False
        health = self._failing.get(model.account)
        if health is None or health.failures < self._failures:
            return False
        now = asyncio.get_running_loop().time()
        if now < health.next_probe:
            return True
        health.next_probe = now + self._probe_after_s
        return False

    def _update_health(self, model: Model, *, failed_transiently: bool) -> None:
        """Count a transient failure. Anything else shows that the model is up."""
        if not failed_transiently:
            if self._failing:
                self._failing.pop(model.account, None)
            return
        health = self._failing.pop(model.account, None) or _Health()
        health.failures += 1
        health.next_probe = asyncio.get_running_loop().time() + self._probe_after_s
        self._failing[model.account] = health
        if len(self._failing) > _MOST_TRACKED:
            oldest = next(iter(self._failing))
            del self._failing[oldest]


def _can_be_compacted(error: ModelError, request: Request, ctx: RunContext) -> bool:
    """Whether `Compaction`, further out, will shorten the prompt and ask the same model again."""
    compacts = ctx.config.compact_at(request.model.context_window) is not None
    return compacts and isinstance(error, ContextOverflow) and request.purpose == TURN


def _combined(failed: list[_Failure]) -> ModelError:
    """One error for a chain in which every model failed."""
    errors = [failure.error for failure in failed]
    message = "every model failed: " + "; ".join(f"[{failure.model.name}] {failure.error}" for failure in failed)
    status = errors[-1].status
    combined: ModelError
    if all(isinstance(error, ContextOverflow) for error in errors):
        combined = ContextOverflow(message, status=status)
        combined.context_window = largest_window(errors)
    else:
        combined = ModelError(message, retryable=any(error.retryable for error in errors), status=status)
    # The content is to blame only if no model would take it. One that was down might have.
    combined.prompt_refused = all(error.prompt_refused for error in errors)
    combined.refused_for = errors[0].refused_for
    combined.causes = tuple(errors)
    return combined


def largest_window(errors: Iterable[ModelError]) -> int | None:
    """The largest context window among the models that overflowed, in tokens, or `None` if none is known."""
    overflows = [error for error in errors if isinstance(error, ContextOverflow)]
    return max((overflow.context_window for overflow in overflows if overflow.context_window), default=None)
