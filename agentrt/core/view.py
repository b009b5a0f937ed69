"""The prompt, as a view of the transcript.

It is valid to send at any point: every call is followed by its result, in call order, with nothing in between.
"""

from __future__ import annotations

from attrs import define, evolve

from agentrt.core.entries import Entry, RunEnd, RunStart, ToolStart, WrapUpStart
from agentrt.core.messages import Message, Note, Response, ToolCall, ToolResult, UserMessage
from agentrt.core.render import clip

_REFUSED_TEXT_LIMIT = 4000
_WITHHELD = "[Left out: the provider refused a request that held this.]"
_INTERRUPTED = Note("The answer above was interrupted, and is incomplete.", "interrupted")


@define
class OpenCall:
    """A call of the newest reply, until all of that reply's calls have results."""

    call: ToolCall
    cut: bool
    offered: bool
    started: bool = False
    result: ToolResult | None = None

    def result_so_far(self) -> ToolResult:
        if self.result is not None:
            return self.result
        if self.started:
            return ToolResult.unknown(self.call)
        return ToolResult.rejected(self.call, "The tool was not run: the run ended first.")


class View:
    def __init__(self) -> None:
        self.calls: dict[str, OpenCall] = {}
        self._messages: list[Message] = []
        self._after_calls: list[Message] = []
        self._unfinished = 0
        self._refused = False

    def messages(self) -> tuple[Message, ...]:
        if not self.calls:
            return tuple(self._messages)
        return (*self._messages, *(call.result_so_far() for call in self.calls.values()), *self._after_calls)

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Response):
            self._add_reply(entry)
        elif isinstance(entry, ToolResult):
            self._add_result(entry)
        elif isinstance(entry, ToolStart):
            if entry.call_id in self.calls:
                self.calls[entry.call_id].started = True
        elif isinstance(entry, UserMessage | Note):
            (self._after_calls if self.calls else self._messages).append(entry)
        elif isinstance(entry, WrapUpStart):
            self.close_calls()
        elif isinstance(entry, RunEnd):
            self._refused = entry.prompt_refused
        elif isinstance(entry, RunStart):
            self._start_run(entry)

    def close_calls(self) -> None:
        self._messages += (call.result_so_far() for call in self.calls.values())
        self._messages += self._after_calls
        self.calls, self._after_calls = {}, []

    def _add_reply(self, reply: Response) -> None:
        if self.calls:
            self.close_calls()
        if not (reply.tool_calls or reply.paused or reply.text.strip()):
            return  # Hosts refuse a blank message.
        self._messages.append(reply)
        if reply.stopped_by is not None and not reply.tool_calls:
            self._messages.append(_INTERRUPTED)
        for call in reply.tool_calls:
            # A cut call can look whole, so the reply's finish decides.
            cut = reply.finish == "length" and call is reply.tool_calls[-1]
            self.calls[call.id] = OpenCall(call, cut, call.id not in reply.not_offered)
        self._unfinished = len(self.calls)

    def _add_result(self, result: ToolResult) -> None:
        call = self.calls.get(result.call_id)
        if call is not None and call.result is None:
            call.result = result
            self._unfinished -= 1
            if not self._unfinished:
                self.close_calls()

    def _start_run(self, start: RunStart) -> None:
        if not start.resumed:
            self.close_calls()
            if self._refused:
                self._withdraw_refused()
        elif self._messages and self._messages[-1] is _INTERRUPTED:
            del self._messages[-2:]  # A resumed run answers afresh, so that its answer is whole.
        self._refused = False

    def _withdraw_refused(self) -> None:
        """Keep what a host refused for good out of later prompts: the bulk if there is any, otherwise the words."""
        refused: list[UserMessage | ToolResult | Note] = []
        while self._messages and not isinstance(last := self._messages[-1], Response):
            refused.append(last)
            self._messages.pop()
        refused.reverse()
        kept = [_without_bulk(message) for message in refused]
        if kept == refused and any(isinstance(message, UserMessage) for message in refused):
            kept = [evolve(message, content=_WITHHELD) for message in refused if isinstance(message, ToolResult)]
        self._messages += kept


def _without_bulk(message: UserMessage | ToolResult | Note) -> UserMessage | ToolResult | Note:
    if not message.media and len(message.text) <= 2 * _REFUSED_TEXT_LIMIT:
        return message
    text = "\n".join(part if isinstance(part, str) else _WITHHELD for part in message.parts())
    return evolve(message, content=clip(text, _REFUSED_TEXT_LIMIT))
