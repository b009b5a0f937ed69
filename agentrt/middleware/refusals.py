"""Sending a refused request again, in a form that its host may take."""

from __future__ import annotations

from attrs import evolve

from agentrt.events import RequestAdapted
from agentrt.extend import CallNext, ModelError, Request, Response, RunContext

_MOST_ADAPTATIONS = 8


class RefusalRecovery:
    """Sends the request again when its `ModelError` has an `adaptation`, which the model then applies.

    One request is adapted at most eight times.
    """

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        while True:
            try:
                return await call_next(request)
            except ModelError as error:
                if error.adaptation is None or len(request.adaptations) >= _MOST_ADAPTATIONS:
                    raise
                ctx.emit(RequestAdapted, request.model.name, error.adaptation.field, error.status)
                request = evolve(request, adaptations=(*request.adaptations, error.adaptation))
