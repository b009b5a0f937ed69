"""Checking the final answer, and sending a wrong one back to the model."""

from __future__ import annotations

from attrs import evolve

from agentrt._util.awaiting import awaited
from agentrt._util.jsonio import without_fence
from agentrt.context.layers import CallNext
from agentrt.context.run import OutputValidator, RunContext
from agentrt.core.caching import CachePolicy
from agentrt.core.entries import Entry, Record, RunStart
from agentrt.core.errors import ConfigError, StructuredOutputError
from agentrt.core.events import OutputRejected
from agentrt.core.fields import checked, integer
from agentrt.core.messages import Note, Response
from agentrt.core.request import TURN, AnswerFormat, Request
from agentrt.core.tool import ToolError
from agentrt.schema.formats import ResponseFormat
from agentrt.schema.validate import Invalid

_REJECTED = "output_rejected"
_TEXT = ResponseFormat.text()
_UNCACHED = CachePolicy(response_cache_enabled=False)


class _Rejections:
    count = 0

    def add(self, entry: Entry) -> None:
        if isinstance(entry, RunStart):
            self.count = 0
        elif isinstance(entry, Record) and entry.name == _REJECTED:
            self.count += 1


class OutputValidation:
    """Checks the answer against the request's format, and then with the agent's `output_validator`."""

    def __init__(self, *, retries: int = 2) -> None:
        self._retries: int = checked("retries", integer(0), retries)

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        form: AnswerFormat = request.response_format or _TEXT
        validator = ctx.output_validator
        if request.purpose != TURN or (form.kind == "text" and validator is None):
            return await call_next(request)
        note = None
        while True:
            response = await call_next(request)
            text = ctx.transcript.run.paused_text + response.text
            if response.finish != "stop" or response.tool_calls or response.paused or not text.strip():
                if note is not None and response.tool_calls:
                    await ctx.append(note)  # The model goes on working, so it must remember why.
                return response
            try:
                accepted = await _accepted(text, form, validator, ctx)
            except Invalid as reason:
                if response.from_cache and not request.refresh_cache:  # Or a rejected answer would be served for ever.
                    request = evolve(request, refresh_cache=True)
                    continue
                note = await self._reject(str(reason), ctx)
                request = evolve(request, messages=(*request.messages, response, note), cache_policy=_UNCACHED)
                continue
            if accepted == text:
                return response
            await _end_pause(ctx, Note("Give the whole answer.", "output"))
            return evolve(response, text=accepted)

    async def _reject(self, reason: str, ctx: RunContext) -> Note:
        await ctx.append(Record(_REJECTED))
        count = ctx.transcript.fold(_Rejections).count
        ctx.emit(OutputRejected, count, reason)
        if count > self._retries:
            raise StructuredOutputError(f"the answer was still invalid after {count} tries: {reason}") from None
        note = Note(f"Your answer is invalid: {reason}\nGive the whole answer again, corrected.", "output")
        await _end_pause(ctx, note)
        return note


async def _end_pause(ctx: RunContext, note: Note) -> None:
    """A note ends a paused turn, whose text is then no part of the answer."""
    if ctx.transcript.run.paused_text:
        await ctx.append(note)


async def _accepted(text: str, form: AnswerFormat, validator: OutputValidator | None, ctx: RunContext) -> str:
    """The answer's text, or that of the validator's replacement: the transcript holds what the caller gets."""
    value = await form.parse(text)
    if form.kind != "text" and text.lstrip().startswith("```"):
        text = without_fence(text)
    if validator is None:
        return text
    as_given = form.render(value)
    try:
        verdict = await awaited(validator(value, ctx))
    except (ValueError, ToolError) as error:
        raise Invalid(str(error)) from None
    if verdict is False and value is False:
        raise ConfigError(
            "output_validator returned False for the answer False, which could accept or reject it: "
            "return None to accept, and raise ValueError to reject"
        )
    if verdict is False:
        raise Invalid("it did not pass the application's check")
    if (replacement := form.render(value if verdict is None or verdict is True else verdict)) == as_given:
        return text
    try:
        await form.parse(replacement)
    except Invalid as reason:
        raise ConfigError(
            f"output_validator returned an invalid output ({reason}); to reject, raise ValueError"
        ) from None
    return replacement
