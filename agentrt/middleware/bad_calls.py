"""Tool calls that never became calls: the host could not read them, or the model wrote them as its text."""

from __future__ import annotations

from attrs import evolve

from agentrt.events import ReplyReissued
from agentrt.extend import CallNext, Invalid, ModelError, Note, Request, Response, RunContext, checked, integer
from agentrt.middleware.written_calls import called_names

_AGAIN = "Make the call again as a real tool call, with valid JSON arguments, or answer without it."
_NO_TOOLS = "No tool can be used now. Answer in words."
_WRITTEN = (
    "Your reply was a tool call written as text, so nothing ran. To show a call to the user, say so in a sentence."
)
_MISSING = "Your reply announced a tool call and held none."
_LONGEST_REASON = 600


class BadCallRecovery:
    """Tells the model that its call went wrong, and asks again, up to `retries` times.

    That is a call which the host could not read, one that was announced and is missing, or one that was written as
    text, which never runs. When no retry is left, a call that is unreadable or written as text raises `ModelError`.
    """

    def __init__(self, *, retries: int = 2) -> None:
        self._retries: int = checked("retries", integer(0), retries)

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        asked = request
        tries_left = self._retries
        while True:
            try:
                response = await call_next(asked)
            except ModelError as error:
                if not error.bad_call or not tries_left:
                    raise
                _, _, hosts_words = str(error).partition(": ")
                reason = f"Your tool call could not be read: {hosts_words[:_LONGEST_REASON]}"
            else:
                if response.tool_calls or not request.tools:
                    return response
                if response.finish == "tool_calls" and tries_left:
                    reason = _MISSING
                elif response.finish == "stop" and await _is_written_call(response.text, request):
                    reason = _WRITTEN
                else:
                    return response
                if not tries_left:
                    raise ModelError(f"{request.model.name} kept writing a tool call as text", bad_call=True)
            tries_left -= 1
            ctx.emit(ReplyReissued, request.model.name, request.max_tokens, "bad_call")
            advice = _NO_TOOLS if request.tool_choice == "none" else _AGAIN
            note = Note(f"{reason}\n{advice}", "bad_call")
            asked = evolve(request, messages=(*request.messages, note))


async def _is_written_call(text: str, request: Request) -> bool:
    """Whether `text` calls one of the request's tools, and is not a valid answer."""
    names = called_names(text)
    if not names or not any(tool.name in names for tool in request.tools):
        return False
    if request.response_format is None or request.response_format.kind == "text":
        return True
    try:
        await request.response_format.parse(text)
    except Invalid:
        return True
    return False  # The answer's own type looks like a call.
