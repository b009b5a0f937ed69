"""`loop_guard`: after a compaction, an agent that has lost its conclusions starts the same work over."""

from __future__ import annotations

from attrs import define, field

from agentrt.entries import Compacted, Entry, RunEnd, WrapUpStart
from agentrt.extend import Response, RunContext, StopCause, ToolCall, ToolResult, Verdict, checkpointed
from agentrt.guards.repeats import signature

WATCHED_CALLS = 12
"""How many calls are watched after each compaction."""


@checkpointed()
@define(eq=False, repr=False)
class _Watch:
    """The calls that follow each compaction, and whether they repeat."""

    tripped: bool = False
    _room: int = 0
    """How many more calls will be watched."""
    _turn: int = 0
    _calls: dict[str, ToolCall] = field(factory=dict)
    _first_seen: dict[str, int] = field(factory=dict)
    """The turn in which each call was first made since the last compaction."""
    _earlier: dict[str, int] = field(factory=dict)
    """After how many compactions in a row each call was made. A re-read is fine, but not after every one."""

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Compacted):
            self._earlier = {seen: self._earlier.get(seen, 0) + 1 for seen in self._first_seen}
            self._room = WATCHED_CALLS
            self._calls = {}
            self._first_seen = {}
        elif isinstance(entry, Response):
            self._turn += 1
            self._calls = {call.id: call for call in entry.tool_calls[: self._room]}
            self._room -= len(self._calls)
        elif isinstance(entry, ToolResult) and entry.call_id in self._calls:
            seen = signature(self._calls[entry.call_id], entry)
            first_turn = self._first_seen.setdefault(seen, self._turn)
            if first_turn < self._turn or self._earlier.get(seen, 0) >= 2:
                self.tripped = True
        elif isinstance(entry, WrapUpStart | RunEnd) and entry.cause is StopCause.LOOP:
            self.tripped = False


def loop_guard(ctx: RunContext) -> Verdict | None:
    """End the run if a watched call is repeated in a later turn with the same result, or follows 3 compactions."""
    if ctx.config.loop_guard and ctx.transcript.is_compacted and ctx.transcript.fold(_Watch).tripped:
        return ctx.config.ending(StopCause.LOOP)
    return None
