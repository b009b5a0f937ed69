"""Replies with nothing in them."""

from __future__ import annotations

from attrs import evolve

from agentrt.context.layers import CallNext
from agentrt.context.run import RunContext
from agentrt.core.errors import EmptyResponse, ModelError
from agentrt.core.events import ReplyReissued
from agentrt.core.messages import Response
from agentrt.core.request import TURN, Request
from agentrt.core.verdicts import Verdict

_MOST_GROWTH = 4


class EmptyReplyRecovery:
    """Asks again when a model spent its whole cap thinking, as the run's `RunPolicy` says."""

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        response = await call_next(request)
        if response.implicit_cap is not None:
            response = await _with_larger_caps(response, request, ctx, call_next)
        if not response.is_blank:
            return response
        cap = request.max_tokens
        for _ in range(ctx.policy.truncated_empty_retries):
            if not (response.is_blank and response.finish == "length" and response.stopped_by is None):
                break
            if cap is not None and request.max_tokens is not None:
                cap = min(2 * cap, _MOST_GROWTH * request.max_tokens)
            ctx.emit(ReplyReissued, request.model.name, cap)
            response = await call_next(evolve(request, max_tokens=cap))
        strict = ctx.policy.error_on_empty_response
        explained = response.finish == "content_filter" or response.stopped_by or ctx.transcript.run.paused_text.strip()
        if strict and request.purpose == TURN and response.is_blank and not explained:
            raise EmptyResponse(f"{request.model.name} gave no text and no tool call (finish: {response.finish})")
        return response


async def _with_larger_caps(response: Response, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
    """Nobody asked for the cap that a budget put on this request, so it doubles for as long as the budget allows."""
    cap, produced = response.implicit_cap or 0, -1
    while response.finish == "length" and response.stopped_by is None and response.usage.output_tokens > produced:
        cap, produced = 2 * cap, response.usage.output_tokens
        ctx.emit(ReplyReissued, request.model.name, cap)
        try:
            response = await call_next(evolve(request, max_tokens=cap, least_max_tokens=cap // 2 + 1))
        except Verdict as verdict:  # The budget allows no longer reply than this one.
            return evolve(response, stopped_by=verdict.cause)
        except ModelError as error:
            if error.status not in (400, 422):
                raise
            break  # The model's own maximum is lower.
    return response
