"""`boredom`: a nudge for an agent that keeps getting the same outcome. It calls no model and never stops a run."""

from __future__ import annotations

from typing import NamedTuple

from attrs import define, field

from agentrt.entries import Entry
from agentrt.extend import Note, Response, RunContext, ToolCall, ToolResult, checkpointed
from agentrt.guards.repeats import error_signature, signature

_SOURCE = "boredom"
_LONGEST_GAP = 3
"""A streak survives this many turns in a row without its outcome."""
_MOST_NOTES = 3
_NOTES = {
    3: "You have used {tool} in 3 turns with the same outcome. Try another approach.",
    6: "You have used {tool} in 6 turns with the same outcome. Delegate this if you can, or state what blocks you.",
}


class _Streak(NamedTuple):
    turns: int
    tool: str
    """How the note names the tool."""


@checkpointed()
@define(eq=False, repr=False)
class _Streaks:
    """In how many of the run's turns each outcome has come."""

    notes: int = 0
    due: _Streak | None = None
    """The longest streak that has earned a note in the newest turn."""
    _calls: dict[str, ToolCall] = field(factory=dict)
    _not_offered: tuple[str, ...] = ()
    _recent: list[dict[str, int]] = field(factory=list)
    """For the newest turns, newest first: how long each outcome's streak was then."""

    def add(self, entry: Entry) -> None:
        if type(entry) is Response:
            self._calls = {call.id: call for call in entry.tool_calls}
            self._not_offered = entry.not_offered
            self._recent = [{}, *self._recent[: _LONGEST_GAP + 1]]
            self.due = None
        elif type(entry) is ToolResult and entry.call_id in self._calls:
            call = self._calls[entry.call_id]
            if entry.is_error:
                outcome = error_signature(call, entry)
            else:
                outcome = signature(call, entry)
            this_turn = self._recent[0]
            if outcome not in this_turn:
                turns = 1 + max([turn.get(outcome, 0) for turn in self._recent])
                this_turn[outcome] = turns
                if turns in _NOTES:
                    self._make_due(call, turns)
        elif type(entry) is Note and entry.source == _SOURCE:
            self.notes += 1
            self.due = None

    def _make_due(self, call: ToolCall, turns: int) -> None:
        if call.id in self._not_offered:
            streak = _Streak(turns, "a tool that does not exist")  # A name that the model made up is not repeated.
        else:
            streak = _Streak(turns, f"the tool {call.name}")
        if self.due is None or streak > self.due:
            self.due = streak


def boredom(ctx: RunContext) -> Note | None:
    """Leave a note when a tool has had the same outcome in 3 turns, and again in 6. A run gets 3 notes at most."""
    if not ctx.config.boredom:
        return None
    streaks = ctx.transcript.fold(_Streaks)
    streak = streaks.due
    if streak is None or streaks.notes >= _MOST_NOTES:
        return None
    return Note(_NOTES[streak.turns].format(tool=streak.tool), _SOURCE)
