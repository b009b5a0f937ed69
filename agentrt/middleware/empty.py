"""Replies with nothing in them, and replies that were cut by a cap which nobody asked for."""

from __future__ import annotations

from attrs import evolve

from agentrt.events import ReplyReissued
from agentrt.extend import TURN, CallNext, EmptyResponse, ModelError, Request, Response, RunContext, Verdict

_MOST_GROWTH = 4
"""A request's own cap grows to at most this many times its size."""


class EmptyReplyRecovery:
    """Asks again when a model spent its whole cap thinking, up to `RunPolicy.truncated_empty_retries` times.

    The request's `max_tokens` doubles each time, up to four times its size. Under `error_on_empty_response`, a turn
    whose reply is still empty raises `EmptyResponse`.
    """

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        response = await call_next(request)
        if response.implicit_cap is not None:
            response = await _with_larger_caps(response, request, ctx, call_next)
        if not response.is_blank:
            return response
        cap = request.max_tokens
        for _ in range(ctx.policy.truncated_empty_retries):
            if not (response.is_blank and _could_be_longer(response)):
                break
            if cap is not None and request.max_tokens is not None:
                cap = min(2 * cap, _MOST_GROWTH * request.max_tokens)
            ctx.emit(ReplyReissued, request.model.name, cap)
            response = await call_next(evolve(request, max_tokens=cap))
        if ctx.policy.error_on_empty_response and request.purpose == TURN and _is_empty_for_no_reason(response, ctx):
            raise EmptyResponse(f"{request.model.name} gave no text and no tool call (finish: {response.finish})")
        return response


def _could_be_longer(response: Response) -> bool:
    """Whether the reply was cut by its cap, and not by a budget that has run out."""
    return response.finish == "length" and response.stopped_by is None


def _is_empty_for_no_reason(response: Response, ctx: RunContext) -> bool:
    """A refusal and a spent budget are reasons, and so is text that came before the provider paused the turn."""
    if not response.is_blank or response.finish == "content_filter" or response.stopped_by is not None:
        return False
    return not ctx.transcript.run.paused_text.strip()


async def _with_larger_caps(response: Response, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
    """Nobody asked for the cap that a budget put on this request, so it doubles for as long as the budget allows."""
    cap = response.implicit_cap or 0
    earlier_tokens = -1
    while _could_be_longer(response) and response.usage.output_tokens > earlier_tokens:
        earlier_tokens = response.usage.output_tokens
        earlier_cap = cap
        cap *= 2
        ctx.emit(ReplyReissued, request.model.name, cap)
        try:
            response = await call_next(evolve(request, max_tokens=cap, least_max_tokens=earlier_cap + 1))
        except Verdict as verdict:  # The budget allows no longer reply than this one.
            return evolve(response, stopped_by=verdict.cause)
        except ModelError as error:
            if error.status not in (400, 422):
                raise
            break  # The model's own maximum is lower.
    return response
