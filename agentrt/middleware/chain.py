"""One request's way along its models: which is next, and how the others failed."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from attrs import evolve

from agentrt.events import FallbackUsed
from agentrt.extend import TURN, CallNext, ContextOverflow, Model, ModelError, Request, Response, RunContext
from agentrt.middleware.breaker import Breaker


class _Failure(NamedTuple):
    """How one model of the chain failed."""

    model: Model
    error: ModelError


class Chain:
    """The models that may still be asked for a reply to `request`. Its own model is the first of `models`."""

    def __init__(
        self, request: Request, models: list[Model], ctx: RunContext, call_next: CallNext, breaker: Breaker
    ) -> None:
        self.request = request
        """The request as the layer got it."""
        self.waiting = deque(models)
        """The models that are yet to be asked, in order."""
        self._ctx = ctx
        self._call_next = call_next
        self._breaker = breaker
        self._put_off: list[Model] = []
        self._failed: list[_Failure] = []

    def take(self) -> Model:
        """The next model. One that is down goes to the back, if a model that has not gone there can take its place."""
        while True:
            model = self.waiting.popleft()
            has_stand_in = any(other is not model and not self._was_put_off(other) for other in self.waiting)
            if not has_stand_in or self._was_put_off(model) or not self._breaker.should_put_off(model):
                return model
            self._put_off.append(model)
            self.waiting.append(model)
            self._ctx.emit(FallbackUsed, model.name, self.waiting[0].name, None, None)

    def put_back(self, models: list[Model]) -> None:
        """Make these models the next again, but for those that have failed."""
        for model in reversed(models):
            if not any(failure.model is model for failure in self._failed):
                self.waiting.appendleft(model)

    async def ask(self, model: Model, request: Request) -> Response | None:
        """The model's reply to `request`, or `None` if it failed and another model should be asked."""
        try:
            response = await self._call_next(request if model is request.model else evolve(request, model=model))
        except ModelError as error:
            self._breaker.update(model, failed_transiently=error.retryable)
            if model is self.request.model:
                if _can_be_compacted(error, request, self._ctx):
                    raise
                # It may be listed again, as its own hedge. That is no reason for a second round of retries.
                self.waiting = deque(other for other in self.waiting if other is not model)
            self._failed.append(_Failure(model, error))
            return None
        if not response.from_cache:
            self._breaker.update(model, failed_transiently=False)
        return response

    def note_overtaken(self, model: Model, winner: Model) -> None:
        """Count it as a failure of `model`. One that is down is always cancelled before it can fail for good."""
        if model.account != winner.account:
            self._breaker.update(model, failed_transiently=True)

    def fall_back(self) -> None:
        """After a failure: announce the next model, or raise one error for all if none is left."""
        model, error = self._failed[-1]
        if not self.waiting:
            raise _combined(self._failed) from error
        self._ctx.emit(FallbackUsed, model.name, self.waiting[0].name, type(error).__name__, error.status)

    def _was_put_off(self, model: Model) -> bool:
        return any(other is model for other in self._put_off)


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
