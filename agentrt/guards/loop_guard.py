"""`loop_guard`: after a compaction, an agent that has lost its conclusions starts the same work over."""

from __future__ import annotations

from collections.abc import Hashable

from agentrt.context.run import RunContext
from agentrt.core.compaction import Compacted
from agentrt.core.entries import Entry, RunEnd, WrapUpStart
from agentrt.core.messages import Response, ToolCall, ToolResult
from agentrt.core.verdicts import StopCause, Verdict
from agentrt.guards.repeats import signature

WATCHED_CALLS = 12


class _Watch:
    def __init__(self) -> None:
        self.tripped = False
        self._room = self._turn = 0
        self._calls: dict[str, ToolCall] = {}
        self._first_seen: dict[Hashable, int] = {}
        self._earlier: dict[Hashable, int] = {}
        """After how many compactions in a row each call was made. A re-read is fine, but not after every one."""

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Compacted):
            self._earlier = {seen: self._earlier.get(seen, 0) + 1 for seen in self._first_seen}
            self._room, self._calls, self._first_seen = WATCHED_CALLS, {}, {}
        elif isinstance(entry, Response):
            self._turn += 1
            self._calls = {call.id: call for call in entry.tool_calls[: self._room]}
            self._room -= len(self._calls)
        elif isinstance(entry, ToolResult) and (call := self._calls.get(entry.call_id)):
            seen = signature(call, entry)
            self.tripped |= (
                self._first_seen.setdefault(seen, self._turn) < self._turn or self._earlier.get(seen, 0) >= 2
            )
        elif isinstance(entry, WrapUpStart | RunEnd) and entry.cause is StopCause.LOOP:
            self.tripped = False


async def loop_guard(ctx: RunContext) -> Verdict | None:
    if ctx.config.loop_guard and ctx.transcript.hidden_messages and ctx.transcript.fold(_Watch).tripped:
        return ctx.config.ending(StopCause.LOOP)
    return None
