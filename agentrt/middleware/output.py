"""Checking the final answer, and sending a wrong one back to the model."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from attrs import evolve

from agentrt.core.caching import CachePolicy
from agentrt.core.context import CallNext, RunContext
from agentrt.core.errors import ConfigError, StructuredOutputError
from agentrt.core.events import OutputRejected
from agentrt.core.jsonio import without_fence
from agentrt.core.messages import Note, Response
from agentrt.core.request import TURN, Request
from agentrt.core.schema.validate import Invalid
from agentrt.core.tool import ToolError

OutputValidator = Callable[[Any, RunContext], Any]

_UNCACHED = CachePolicy(response_cache_enabled=False)  # Or answers that a validator rejects would be replayed for ever.


class OutputValidation:
    """Checks the answer against the request's response format, and then with `validator`."""

    def __init__(self, validator: OutputValidator | None = None, *, retries: int = 2) -> None:
        self._validator, self._retries = validator, retries

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        form = request.response_format
        structured = form is not None and form.kind != "text"
        if request.purpose != TURN or not (structured or self._validator):
            return await call_next(request)
        rejections = 0
        while True:
            response = await call_next(request)
            text = ctx.transcript.run.paused_text + response.text
            if response.finish != "stop" or response.tool_calls or not text.strip():
                return response  # Not an answer; the run's stop cause will say so.
            try:
                value = await self._validated(text if form is None else await form.parse(text), ctx)
            except Invalid as reason:
                rejections += 1
                ctx.emit(OutputRejected, rejections, str(reason))
                if rejections > self._retries:
                    raise StructuredOutputError(
                        f"the answer was still invalid after {rejections} tries: {reason}"
                    ) from None
                note = Note(f"That answer is invalid: {reason}\nGive the whole answer again, corrected.", "output")
                if ctx.transcript.run.paused_text:
                    await ctx.append(note)  # This ends the paused turn, whose text is no part of the next answer.
                request = evolve(request, messages=(*request.messages, response, note), cache_policy=_UNCACHED)
                continue
            if structured and (bare := without_fence(response.text)) != response.text.strip():
                response = evolve(response, text=bare)
            response.memo["output"] = value  # Lost if an outer layer changes the reply, as it should be.
            return response

    async def _validated(self, value: Any, ctx: RunContext) -> Any:
        if self._validator is None:
            return value
        try:
            verdict = self._validator(value, ctx)
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
        except (ValueError, ToolError) as error:
            raise Invalid(str(error)) from None
        if type(verdict) is type(value):
            return verdict
        if verdict is None or verdict is True:
            return value
        if verdict is False:
            raise Invalid("it did not pass the application's check")
        raise ConfigError(
            f"output_validator returned {type(verdict).__name__} for {type(value).__name__}; "
            "return None or a value of the same type, or raise ValueError with the reason"
        )
