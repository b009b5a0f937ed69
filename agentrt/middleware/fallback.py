"""Asking other models when one fails, or is slow to begin."""

from __future__ import annotations

from agentrt.extend import CallNext, Model, Request, Response, RunContext
from agentrt.middleware.breaker import Breaker
from agentrt.middleware.chain import Chain


class Fallback:
    """After a `ModelError`, asks the models of the run's `RunPolicy.fallback` in order.

    After `failures` transient failures in a row a model goes to the back of the chain. One request tries it first
    again every `probe_after_s` seconds. If every model fails, the `ModelError` has each one's error in `causes`.
    Under `FallbackPolicy.hedge_after_s`, a model that is slow to begin is joined by the next.

    ```python
    def patient(layers):
        return [Fallback(failures=10) if isinstance(layer, Fallback) else layer for layer in layers]


    agent = Agent(model, policy=RunPolicy(fallback=FallbackPolicy([spare])), stack=patient)
    ```
    """

    def __init__(self, *, failures: int = 3, probe_after_s: float = 30) -> None:
        self._breaker = Breaker(failures, probe_after_s)

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        policy = ctx.policy.fallback
        if policy is None:
            return await call_next(request)
        spares = [ctx.resolve_model(model) for model in policy.models]
        hedge_after_s = policy.hedge_after_s
        if hedge_after_s is None or not _may_be_hedged(request, spares):
            hedge_after_s = None
            spares = [model for model in spares if model is not request.model]
        chain = Chain(request, [request.model, *spares], ctx, call_next, self._breaker)
        while True:
            if hedge_after_s is None:
                response = await chain.ask(chain.take(), request)
            else:
                from agentrt.middleware.hedge import Race

                response = await Race(chain, ctx, hedge_after_s).run()
            if response is not None:
                return response
            chain.fall_back()


def _may_be_hedged(request: Request, spares: list[Model]) -> bool:
    """Cancelling a request does not undo what its host's tools did, so one that may run any is sent one at a time."""
    if request.hosted_tools or any(model.has_own_tools for model in (request.model, *spares)):
        return False
    return not request.follows_turn  # Only the model that took the turn may be sent such a side call.
