"""The innermost layer, and the only place that calls a model: number, reserve, send, settle."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Coroutine
from itertools import takewhile
from typing import Any

from attrs import evolve

from agentrt._util import log
from agentrt.context.meters import Claim, Meter
from agentrt.core.entries import SentPrompt, Spend
from agentrt.core.errors import ConfigError, ContextOverflow, ModelError
from agentrt.core.events import HostedToolUsed, ModelCompleted, ModelStarted, PromptCacheMissed
from agentrt.core.messages import Response
from agentrt.core.prices import cost_of
from agentrt.core.request import TURN, Request
from agentrt.core.usage import NO_USAGE, Usage
from agentrt.history.estimate import audio_tokens, message_tokens, prompt_tokens, reply_tokens, request_tokens
from agentrt.runtime.deltas import AttemptSink
from agentrt.runtime.hosting import for_its_model
from agentrt.runtime.prompt_cache import check_follows_turn
from agentrt.runtime.run import Run
from agentrt.runtime.system_prompt import shared_length
from agentrt.schema.values import to_plain

_SMALLEST_WINDOW = 500
"""In tokens. No model refuses less than this for its length."""


async def attempt(run: Run, request: Request) -> Response:
    """Send one request to its model. Each meter that it reserved from is settled, however the attempt ends."""
    request = run.large_results.as_sent(request, run.transcript)
    request = _with_shared_part(request, run)
    if request.hosted_tools:
        request = for_its_model(request)
    offered = request
    request = run.toolbox.as_sent(request)
    if request.follows_turn:
        check_follows_turn(request, run.transcript)
    await run.checkpoint()
    run.check_deadline()
    _check_window(run, request)
    await run.writer.flush()
    claim = Claim(request, run, request.max_tokens)
    reserved: list[Meter] = []
    sending = None
    task = asyncio.current_task()
    run.attempting.append(task)
    try:
        for meter in run.meters.for_attempts():
            await meter.reserve(claim)
            reserved.append(meter)
        sending = _Sending(run, claim, offered)
        return await sending.send()
    finally:
        try:
            if reserved:
                spend = None if sending is None else sending.spend
                await _uninterrupted(_settle(reserved, claim, spend))
        finally:
            run.attempting.remove(task)


def charge_lost_attempt(run: Run, request: Request) -> None:
    """Record the estimated input of a request that was probably in flight when the run's process died."""
    model = request.model
    usage = Usage(input_tokens=prompt_tokens(request, run.transcript), audio_tokens=audio_tokens(request))
    emitter = run.emitter
    number = max(emitter.attempts, run.transcript.run.totals.last_attempt + 1)
    emitter.attempts = number
    cost = cost_of(model.prices, usage)
    run.writer.stage(Spend(number, model.name, TURN, usage, time.time(), emitter.seq, True, cost))
    run.meters = run.new_meters(run.transcript.run.totals)


def _was_refused(error: BaseException) -> bool:
    """Whether the host refused the request with an error, for which it bills nothing."""
    return isinstance(error, ModelError) and ((error.status or 0) >= 300 or error.prompt_refused)


def _with_shared_part(request: Request, run: Run) -> Request:
    """The request, with `stable_system` corrected if a layer has edited the system prompt."""
    length = len(run.blueprint.system_prompt)
    if request.system is run.system or request.stable_system != length or not (request.system and run.system):
        return request
    return evolve(request, stable_system=shared_length(request.system, run.system, length))


def _check_window(run: Run, request: Request) -> None:
    """Some servers cut a long prompt silently, so one that will not fit is not sent."""
    window = request.model.context_window
    if window is not None and (size := prompt_tokens(request, run.transcript)) >= window:
        overflow = ContextOverflow(
            f"the prompt is about {size:,} tokens, and the window of {request.model.name} is {window:,}."
        )
        overflow.context_window = window
        overflow.prompt_refused = _newest_is_too_long(request, overflow)
        raise overflow


def _newest_is_too_long(request: Request, overflow: ContextOverflow) -> bool:
    """Whether the messages since the last reply are to blame, and not the history, the tools or the cap."""
    newest = takewhile(lambda message: not isinstance(message, Response), reversed(request.messages))
    tokens = sum(map(message_tokens, newest))
    total = request_tokens(request)
    if re.search("max_tokens|completion|max_new_tokens", str(overflow)):
        total += request.max_tokens or 0
    return request.purpose == TURN and tokens >= max(total / 2, _SMALLEST_WINDOW)


async def _uninterrupted(work: Coroutine[Any, Any, None]) -> None:
    """Let `work` finish before a cancellation goes on. A second cancellation stops it."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise


async def _settle(meters: list[Meter], claim: Claim, spend: Spend | None) -> None:
    """Settle with every meter, even if one raises."""
    try:
        await meters[0].settle(claim, spend)
    finally:
        if meters[1:]:
            await _settle(meters[1:], claim, spend)


class _Sending:
    """An attempt that the meters have let through, from `ModelStarted` to `ModelCompleted`."""

    def __init__(self, run: Run, claim: Claim, offered: Request) -> None:
        """`offered` is the request while it still had the found tools, which are not sent."""
        self._offered = offered
        request = claim.request
        self._request = request
        if claim.max_tokens != request.max_tokens:  # A meter has changed the cap.
            self._request = evolve(request, max_tokens=claim.max_tokens)
        if claim.most_searches is not None:
            self._request = evolve(self._request, most_searches=claim.most_searches)
        self._claim = claim
        self._run = run
        self._began = time.monotonic()
        self._sink: AttemptSink = run.deltas.open(request)
        self._number = self._sink.attempt
        self._prompt: SentPrompt | None = None
        self.spend: Spend | None = None
        """What the attempt used, once it has ended."""

    async def send(self) -> Response:
        run = self._run
        request = self._request
        sink = self._sink
        model = request.model
        run.emitter.emit(
            ModelStarted,
            self._number,
            model.name,
            request.purpose,
            model.host,
            model.server,
            request.max_tokens,
            request,
        )
        try:
            if request.on_output is None:
                response = await request.model.complete(request, sink)
            else:
                from agentrt.runtime.first_output import complete_watched

                response = await complete_watched(request, sink, request.on_output)
            if not isinstance(response, Response):
                raise ConfigError(f"model {request.model.name} returned {type(response).__name__}, not a Response")
        except BaseException as error:
            self._failed(error)
            raise
        return self._replied(response)

    def _replied(self, response: Response) -> Response:
        """Fill in or correct the reply's usage and finish, and record what was spent."""
        request = self._request
        cap = request.max_tokens
        reported = response.usage
        usage = reported
        lacks_a_count = not reported.input_tokens or not reported.output_tokens
        if reported is NO_USAGE or (lacks_a_count and self._run.meters.for_attempts()):
            usage = self._estimated(reported, reported.output_tokens or reply_tokens(response))
        finish = response.finish
        if finish == "stop" and response.tool_calls:
            finish = "tool_calls"
        if cap is not None and reported.output_tokens >= cap and finish != "content_filter":
            finish = "length"  # Some hosts report a cut reply as complete.
        if usage is not reported or finish != response.finish or not response.model:
            response = evolve(response, usage=usage, finish=finish, model=response.model or request.model.name)
        if finish == "length" and self._claim.limited_by is not None:
            response = evolve(response, stopped_by=self._claim.limited_by)
        elif finish == "length" and self._claim.implicit_cap:
            response = evolve(response, implicit_cap=cap)
        response = self._run.toolbox.with_own_names(response)
        if strays := self._run.toolbox.note_reply(self._offered, response):
            response = evolve(response, not_offered=strays)
        self._sink.close(response)
        for hosted in response.hosted_calls:
            self._run.emit(HostedToolUsed, self._number, hosted.kind, to_plain(hosted.input))
        if request.purpose == TURN:
            self._compare_prompt()
        self._record(
            usage,
            usage is not reported and usage != reported,
            response.cost_usd,
            finish=finish,
            request_id=response.request_id,
            response=response,
        )
        return response

    def _compare_prompt(self) -> None:
        prompt = self._run.transcript.last_prompt.compared_with(self._request)
        self._prompt = prompt
        if prompt.changed is not None:
            index = prompt.kept if prompt.changed == "message" else None
            self._run.emit(PromptCacheMissed, self._number, prompt.changed, index)

    def _failed(self, error: BaseException) -> None:
        """Record what the attempt probably cost, and withdraw its deltas unless it was cancelled."""
        run = self._run
        sink = self._sink
        sink.close(None)
        reported = sink.searched
        status = None
        if isinstance(error, ModelError):
            reported = error.usage or NO_USAGE
            status = error.status
        usage = reported
        if reported.output_tokens <= 1 and (produced := sink.tokens()):  # A stream may open with a count of 1.
            usage = self._estimated(reported, produced)
        elif reported.output_tokens and not reported.input_tokens:
            usage = self._estimated(reported, reported.output_tokens)
        elif sink.sent and not reported.input_tokens and not _was_refused(error):
            usage = self._estimated(reported, 0)  # The host may well have read it, and bills for that.
        if isinstance(error, ModelError) and self._request.purpose != TURN:
            error.prompt_refused = False  # It was not the conversation's prompt.
        if isinstance(error, ContextOverflow):
            error.context_window = self._request.model.context_window or error.context_window
            if error.prompt_refused:
                error.prompt_refused = _newest_is_too_long(self._request, error)
        self._record(usage, usage != reported, None, error=type(error).__name__, status=status, message=str(error))
        if isinstance(error, Exception):  # Text that a cancellation cut short may yet be kept.
            run.deltas.discard(sink)
            fields = {
                "run_id": run.run_id,
                "attempt": self._number,
                "model": self._request.model.name,
                "status": status,
            }
            log.warn("attempt_failed", error, capture=run.policy.capture.model_io, **fields)

    def _estimated(self, reported: Usage, output_tokens: int) -> Usage:
        return evolve(
            reported,
            input_tokens=reported.input_tokens or request_tokens(self._request),
            audio_tokens=reported.audio_tokens if reported.input_tokens else audio_tokens(self._request),
            output_tokens=min(output_tokens, self._request.max_tokens or output_tokens),
        )

    def _record(self, usage: Usage, estimated: bool, billed: float | None, **outcome: Any) -> None:
        """Stage the `Spend` and emit `ModelCompleted`. `billed` is the cost that the host reported, in dollars."""
        run = self._run
        request = self._request
        number = self._number
        name = request.model.name
        duration = time.monotonic() - self._began
        cost = None
        try:
            # A gateway reports 0 for a model that it has no price for, so a zero counts only where we have none either.
            prices = request.model.prices
            if billed or prices is None:
                cost = billed
            else:
                cost = cost_of(prices, usage)
        finally:  # The tokens were spent, even if the user's prices function fails.
            self.spend = Spend(
                number, name, request.purpose, usage, time.time(), run.emitter.seq + 1, estimated, cost, self._prompt
            )
            run.writer.stage(self.spend)
            run.emitter.emit(
                ModelCompleted,
                number,
                name,
                request.purpose,
                usage,
                estimated,
                cost,
                duration,
                request=request,
                **outcome,
            )
