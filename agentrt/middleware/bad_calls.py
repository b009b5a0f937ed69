"""Tool calls that never became calls: the host could not read them, or the model wrote them as its text."""

from __future__ import annotations

import re

from attrs import evolve

from agentrt.core.context import CallNext, RunContext
from agentrt.core.errors import ModelError
from agentrt.core.events import ReplyReissued
from agentrt.core.fields import checked, integer
from agentrt.core.jsonio import loads_exact
from agentrt.core.messages import Note, Response
from agentrt.core.request import Request
from agentrt.core.schema.validate import Invalid

_AGAIN = "Make the call again as a real tool call, with valid JSON arguments, or answer without it."
_NO_TOOLS = "No tool can be used now. Answer in words."
_WRITTEN = (
    "Your reply was a tool call written as text, so nothing ran. To show a call to the user, say so in a sentence."
)
_MISSING = "Your reply announced a tool call and held none."
_LONGEST_REASON = 600

# What chat templates put round a call. One of these may follow some words, but it must start a line.
_MARKER = (
    r"(?m)^\s*(<tool_call>|<function[=_ ]|<invoke |<minimax:tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<\|tool_call"
    r"|<\uff5c(tool.calls?.begin|DSML)|<\|(start\|>assistant<\|)?channel\|>commentary to=|to=functions\.)"
)
_FENCED = r"(?s)```.*?(```|\Z)"
_ONE_FENCE = r"(?s)```\w*\s*(.*?)\s*```"
_PYTHON_CALL = r"(?s)\[?(?:print\()?(?:\w+\.)?([\w-]+)\((?:\w+ ?=.*|\{.*\})?\)+\]?"
_NAME_KEYS = ("name", "function", "tool", "tool_name")
_ARGUMENT_KEYS = {"arguments", "parameters", "args", "input"}
_CALL_KEYS = {*_NAME_KEYS, *_ARGUMENT_KEYS, "type", "id"}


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
    names = _called_names(text.strip())
    if not names or not any(tool.name in names for tool in request.tools):
        return False
    if request.response_format is None or request.response_format.kind == "text":
        return True
    try:
        await request.response_format.parse(text)
    except Invalid:
        return True
    return False  # The answer's own type looks like a call.


def _called_names(text: str) -> set[str]:
    """The names that the text may be calling. Empty for text that does not look like a call."""
    if "<" in text or "[TOOL_" in text or "to=" in text:
        outside_fences = re.sub(_FENCED, "", text)
        if marker := re.search(_MARKER, outside_fences):
            after = outside_fences[marker.start() :]
            return {*re.findall(r"[\w-]+", after), *re.findall(r"[\w.-]+", after)}
    if text.startswith("```") and (fenced := re.fullmatch(_ONE_FENCE, text)):
        text = fenced[1]
    if text.endswith((")", ")]")) and (call := re.fullmatch(_PYTHON_CALL, text)):
        return {call[1]}
    if not text.startswith(("{", "[")):
        return set()
    try:
        value = loads_exact(text)
    except ValueError:
        return set()
    if isinstance(value, dict):
        value = value.get("tool_calls") if value.keys() == {"tool_calls"} else [value]
    return {name for item in value if (name := _called_name(item))} if isinstance(value, list) else set()


def _called_name(call: object) -> str | None:
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    if not isinstance(call, dict) or not call.keys() <= _CALL_KEYS or not call.keys() & _ARGUMENT_KEYS:
        return None
    return next((call[key].removeprefix("functions.") for key in _NAME_KEYS if isinstance(call.get(key), str)), None)
