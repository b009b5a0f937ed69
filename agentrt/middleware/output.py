"""Checking the final answer, and sending a wrong one back to the model."""

from __future__ import annotations

from inspect import isawaitable

from attrs import define, evolve

from agentrt.entries import Entry, Record, RunStart
from agentrt.events import OutputRejected
from agentrt.extend import (
    TURN,
    AnswerFormat,
    CachePolicy,
    CallNext,
    ConfigError,
    Invalid,
    KeptOutput,
    Note,
    Request,
    Response,
    ResponseFormat,
    RunContext,
    StructuredOutputError,
    ToolError,
    checked,
    checkpointed,
    integer,
    json_in,
)

_REJECTED = "output_rejected"
_TEXT = ResponseFormat.text()
_UNCACHED = CachePolicy(response_cache_enabled=False)


@checkpointed()
@define(eq=False, repr=False)
class _Rejections:
    """How many answers have been rejected since the run last started or resumed."""

    count: int = 0

    def add(self, entry: Entry) -> None:
        if isinstance(entry, RunStart):
            self.count = 0
        elif isinstance(entry, Record) and entry.name == _REJECTED:
            self.count += 1


class OutputValidation:
    """Checks the answer against the request's format, and then with the agent's `output_validator`.

    A wrong answer goes back to the model with the reason, up to `retries` times. The next one raises
    `StructuredOutputError`.
    """

    def __init__(self, *, retries: int = 2) -> None:
        self._retries: int = checked("retries", integer(0), retries)

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        form: AnswerFormat = request.response_format or _TEXT
        if request.purpose != TURN or (form.kind == "text" and ctx.output_validator is None):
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
                accepted = await _accepted(text, form, ctx)
            except Invalid as reason:
                if response.from_cache and not request.refresh_cache:
                    # Replace the cached answer, which would otherwise be served and rejected every time.
                    request = evolve(request, refresh_cache=True)
                    continue
                note = await self._reject(str(reason), ctx)
                request = evolve(request, messages=(*request.messages, response, note), cache_policy=_UNCACHED)
                continue
            if ctx.output_validator is not None:
                response = evolve(response, output=accepted, is_lossy=accepted.is_lossy)
            if accepted.text == text:
                return response
            await _end_pause(ctx, Note("Give the whole answer.", "output"))
            return evolve(response, text=accepted.text)

    async def _reject(self, reason: str, ctx: RunContext) -> Note:
        """Record a rejection, and give the note that tells the model. Raises if no retry is left."""
        await ctx.append(Record(_REJECTED))
        count = ctx.transcript.fold(_Rejections).count
        ctx.emit(OutputRejected, count, reason)
        if count > self._retries:
            raise StructuredOutputError(f"the answer was still invalid after {count} tries: {reason}") from None
        note = Note(f"Your answer is invalid: {reason}\nGive the whole answer again, corrected.", "output")
        await _end_pause(ctx, note)
        return note


async def _end_pause(ctx: RunContext, note: Note) -> None:
    """If the provider paused this turn, append `note`, so that the text from before the pause leaves the answer."""
    if ctx.transcript.run.paused_text:
        await ctx.append(note)


async def _accepted(text: str, form: AnswerFormat, ctx: RunContext) -> KeptOutput:
    """The output and its answer: the model's, or the validator's replacement. Raises `Invalid`."""
    value = await form.parse(text)
    is_plain_text = isinstance(value, str) and value == text
    if "```" in text and not is_plain_text:
        text = json_in(text)
    validator = ctx.output_validator
    if validator is None:
        return KeptOutput(value, text)
    as_given = form.render(value)  # Rendered first, since the validator may change the value in place.
    try:
        returned = validator(value, ctx)
        if isawaitable(returned):
            returned = await returned
    except (ValueError, ToolError) as error:
        raise Invalid(str(error)) from None
    kept = _value_to_keep(value, returned)
    if kept is value and form.render(value) == as_given:
        return KeptOutput(value, text)
    try:
        return await form.adopt(kept)
    except Invalid as reason:
        raise ConfigError(
            f"output_validator returned an invalid output ({reason}); to reject, raise ValueError"
        ) from None


def _value_to_keep(value: object, returned: object) -> object:
    """A validator accepts `value` with `None` or `True`, rejects it with `False`, and replaces it with all else."""
    if returned is None or returned is True:
        return value
    if returned is not False:
        return returned
    if value is False:
        raise ConfigError(
            "output_validator returned False for the answer False, which could accept or reject it: "
            "return None to accept, and raise ValueError to reject"
        )
    raise Invalid("it did not pass the application's check")
