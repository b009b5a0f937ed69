"""Withdrawing the end of a conversation, for a regenerated answer or an edited message.

A tool's effect cannot be withdrawn, so the model keeps each call that has run, with its result.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from agentrt.core.approvals import ApprovalDecision, ApprovalRequest
from agentrt.core.entries import Entry, InputChecked, Rewind, SentWhole, ToolStart
from agentrt.core.messages import DATE, Message, Note, Response, ToolResult
from agentrt.history.transcript import Transcript
from agentrt.history.view import View
from agentrt.history.withholding import was_refused

_OF_A_CALL = (ToolStart, ToolResult, SentWhole, ApprovalRequest, ApprovalDecision)
_EFFECTS_STAND = Note(
    "The user has withdrawn part of the conversation here, to edit a message or to get another answer. "
    "The tool calls below were made in that part, and their effects stand. Use their results, and do not repeat them.",
    "rewind",
)


def rewind(transcript: Transcript, position: int) -> Rewind:
    """The entry that withdraws everything from `position` on. It needs all of the transcript's entries."""
    withdrawn = transcript[position:]
    dates = [entry for entry in withdrawn if isinstance(entry, Note) and entry.source == DATE]
    wanted = [*_what_stays(transcript[:position], withdrawn), *dates[-1:]]
    if effects := _effects(withdrawn):
        wanted += [_EFFECTS_STAND, *effects]
    kept = 0
    for present, message in zip(transcript.messages, wanted, strict=False):
        if present != message:
            break
        kept += 1
    return Rewind(position, kept, tuple(wanted[kept:]))


def _what_stays(earlier: Sequence[Entry], withdrawn: Sequence[Entry]) -> Sequence[Message]:
    """The prompt of the earlier entries, with the results and checks that the withdrawn ones gave it."""
    rest = Transcript(earlier)
    if rest.run.end is not None and was_refused(rest.run.end):
        rest._add(evolve(rest.run.start, resumed=False))  # A new start leaves out what that run was refused for.
    for entry in withdrawn:
        if isinstance(entry, Response) and entry.model and not entry.is_blank:
            break  # From here on, results and checks are those of withdrawn calls and messages.
        if isinstance(entry, InputChecked) and entry.position is None:  # The others are made again.
            rest._view.close_calls()  # A message that came while calls were open is checked after them.
            rest._view.add(entry)
        elif isinstance(entry, _OF_A_CALL):
            rest._view.add(entry)
    return rest.messages


def _effects(entries: Sequence[Entry]) -> list[Message]:
    """The replies of which a call has started or was answered, each followed by its results."""
    ran = {entry.call_id for entry in entries if isinstance(entry, ToolStart)}
    ran |= {entry.call_id for entry in entries if isinstance(entry, ToolResult) and entry.outcome != "rejected"}
    view = View()
    for entry in entries:
        has_effect = isinstance(entry, Response) and any(call.id in ran for call in entry.tool_calls)
        if has_effect or isinstance(entry, _OF_A_CALL):
            view.add(entry)
    return list(view.messages())
