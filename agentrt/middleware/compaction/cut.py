"""Choosing what a compaction keeps word for word."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from agentrt.core.compaction import SUMMARY, Compacted, cut_position, result_size
from agentrt.core.messages import Message, Note, Response, ToolResult
from agentrt.core.usage import BYTES_PER_TOKEN
from agentrt.history.estimate import message_tokens

_SHORTEST_RESULT = 200


def choose(messages: Sequence[Message], keep_recent: int, room: float | None) -> Compacted | None:
    """Keep as many recent turns as fit in `room` tokens, and shorten results if even one turn does not.

    The result's summary is `""` if one has to be written. `None` means that nothing can be given up.
    """
    turns = sum(isinstance(message, Response) for message in messages)
    unread = next((m for m in reversed(messages) if isinstance(m, Response | ToolResult)), None)
    least = int(isinstance(unread, ToolResult) or (unread is not None and unread.paused))  # The model needs this turn.
    plan = Compacted("", max(least, min(keep_recent, turns)))
    while room is not None and plan.kept_turns > least and _size(plan, messages) > room:
        plan = evolve(plan, kept_turns=plan.kept_turns - 1)
    plan, cut = _with_short_results(plan, messages, room), cut_position(messages, plan.kept_turns)
    still_shown = {id(message) for message in plan.apply(messages)}
    if any(id(m) not in still_shown and not (isinstance(m, Note) and m.source == SUMMARY) for m in messages[:cut]):
        return plan
    return None if plan.longest_result is None else evolve(plan, summary=None)


def shorten_only(messages: Sequence[Message], room: float | None) -> Compacted | None:
    """A compaction that needs no summary, if shortening every result makes enough room."""
    plan = _with_short_results(Compacted(None, len(messages)), messages, room)
    return plan if room is not None and plan.longest_result and _size(plan, messages) <= room else None


def _with_short_results(plan: Compacted, messages: Sequence[Message], room: float | None) -> Compacted:
    results = [
        message for message in messages[cut_position(messages, plan.kept_turns) :] if isinstance(message, ToolResult)
    ]
    longest = max(map(result_size, results), default=0)
    while room is not None and longest > _SHORTEST_RESULT and _size(plan, messages) > room:
        longest = max(_SHORTEST_RESULT, min(longest * 4 // 5, int(room * BYTES_PER_TOKEN)))
        plan = evolve(plan, longest_result=longest)
    return plan


def _size(plan: Compacted, messages: Sequence[Message]) -> int:
    return sum(map(message_tokens, plan.apply(messages)))
