"""`boredom`: a nudge for an agent that keeps getting the same outcome. It calls no model and never stops a run."""

from __future__ import annotations

from collections.abc import Hashable

from agentrt.context.run import RunContext
from agentrt.core.entries import Entry
from agentrt.core.messages import Note, Response, ToolCall, ToolResult
from agentrt.guards.repeats import signature

_SOURCE = "boredom"
_LONGEST_GAP = 3
_MOST_NOTES = 3
_NOTES = {
    3: "You have used {tool} in 3 turns with the same outcome. Try another approach.",
    6: "You have used {tool} in 6 turns with the same outcome. Delegate this if you can, or state what blocks you.",
}


class _Streaks:
    def __init__(self) -> None:
        self.notes = 0
        self.due: tuple[int, str] | None = None
        self._calls: dict[str, tuple[ToolCall, bool]] = {}
        self._recent: list[dict[Hashable, int]] = []
        """For the newest turns, newest first: how long each outcome's streak was then."""

    def add(self, entry: Entry) -> None:
        if type(entry) is Response:
            self._calls = {call.id: (call, call.id not in entry.not_offered) for call in entry.tool_calls}
            self._recent, self.due = [{}, *self._recent[: _LONGEST_GAP + 1]], None
        elif type(entry) is ToolResult and entry.call_id in self._calls:
            call, exists = self._calls[entry.call_id]
            outcome = (call.name, entry.content) if entry.is_error else signature(call, entry)
            if outcome not in self._recent[0]:
                count = self._recent[0][outcome] = 1 + max([turn.get(outcome, 0) for turn in self._recent])
                if count in _NOTES:
                    name = f"the tool {call.name}" if exists else "a tool that does not exist"
                    self.due = max(self.due or (0, ""), (count, name))
        elif type(entry) is Note and entry.source == _SOURCE:
            self.notes, self.due = self.notes + 1, None


async def boredom(ctx: RunContext) -> Note | None:
    if not ctx.config.boredom:
        return None
    streaks = ctx.transcript.fold(_Streaks)
    if streaks.due is None or streaks.notes >= _MOST_NOTES:
        return None
    return Note(_NOTES[streaks.due[0]].format(tool=streaks.due[1]), _SOURCE)
