"""Tool calls that never became calls: the host could not read them, or the model wrote them as its text."""

from __future__ import annotations

from attrs import evolve

from agentrt.context.layers import CallNext
from agentrt.context.run import RunContext
from agentrt.core.errors import ModelError
from agentrt.core.events import ReplyReissued
from agentrt.core.fields import checked, integer
from agentrt.core.messages import Note, Response
from agentrt.core.request import Request
from agentrt.middleware.written_calls import called_names
from agentrt.schema.validate import Invalid

_AGAIN = "Make the call again as a real tool call, with valid JSON arguments, or answer without it."
_NO_TOOLS = "No tool can be used now. Answer in words."
_WRITTEN = (
    "Your reply was a tool call written as text, so nothing ran. To show a call to the user, say so in a sentence."
)
_MISSING = "Your reply announced a tool call and held none."
_LONGEST_REASON = 600


class BadCallRecovery:
    """Tells the model that its call went wrong, and asks again, `retries` times. A call written as text never runs."""

    def __init__(self, *, retries: int = 2) -> None:
        self._retries: int = checked("retries", integer(0), retries)

    async def __call__(self, request: Request, ctx: RunContext, call_next: CallNext) -> Response:
        asked, tries_left = request, self._retries
        while True:
            try:
                response = await call_next(asked)
            except ModelError as error:
                if not error.bad_call or not tries_left:
                    raise
                reason = f"Your tool call could not be read: {str(error).partition(': ')[2][:_LONGEST_REASON]}"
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
            asked = evolve(request, messages=(*request.messages, Note(f"{reason}\n{advice}", "bad_call")))


async def _is_written_call(text: str, request: Request) -> bool:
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
