"""Choosing what a compaction keeps word for word."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from agentrt.entries import Compacted
from agentrt.extend import (
    BYTES_PER_TOKEN,
    SUMMARY,
    Message,
    Note,
    Response,
    ToolResult,
    cut_position,
    message_tokens,
    result_size,
)

_SHORTEST_RESULT = 200
"""In characters. No result is shortened to less."""


def choose(messages: Sequence[Message], keep_recent: int, room: float | None) -> Compacted | None:
    """Keep as many recent turns as fit in `room` tokens, and shorten results if even one turn does not.

    The compaction's summary is `""` if one has to be written. `None` means that nothing can be given up.
    """
    turns = len([message for message in messages if isinstance(message, Response)])
    fewest_turns = 1 if _is_in_mid_work(messages) else 0
    compaction = Compacted("", max(fewest_turns, min(keep_recent, turns)))
    while room is not None and compaction.kept_turns > fewest_turns and _size(compaction, messages) > room:
        compaction = evolve(compaction, kept_turns=compaction.kept_turns - 1)
    compaction = _with_short_results(compaction, messages, room)
    if _hides_something_new(compaction, messages):
        return compaction
    if compaction.longest_result is None:
        return None
    return evolve(compaction, summary=None)


def shorten_only(messages: Sequence[Message], room: float | None) -> Compacted | None:
    """A compaction that needs no summary, if shortening every result makes enough room."""
    compaction = _with_short_results(Compacted(None, len(messages)), messages, room)
    if room is not None and compaction.longest_result and _size(compaction, messages) <= room:
        return compaction
    return None


def _is_in_mid_work(messages: Sequence[Message]) -> bool:
    """Whether the model needs the newest turn: it has yet to read its results, or to continue it after a pause."""
    for message in reversed(messages):
        if isinstance(message, ToolResult):
            return True
        if isinstance(message, Response):
            return message.paused
    return False


def _hides_something_new(compaction: Compacted, messages: Sequence[Message]) -> bool:
    """Whether a summary would replace anything but an earlier summary."""
    still_shown = {id(message) for message in compaction.apply(messages)}
    cut = cut_position(messages, compaction.kept_turns)
    for message in messages[:cut]:
        is_summary = isinstance(message, Note) and message.source == SUMMARY
        if id(message) not in still_shown and not is_summary:
            return True
    return False


def _with_short_results(compaction: Compacted, messages: Sequence[Message], room: float | None) -> Compacted:
    """Shorten the longest of the kept results, by a fifth or more at a time, until the prompt fits."""
    kept = messages[cut_position(messages, compaction.kept_turns) :]
    longest = max((result_size(message) for message in kept if isinstance(message, ToolResult)), default=0)
    while room is not None and longest > _SHORTEST_RESULT and _size(compaction, messages) > room:
        shorter = min(longest * 4 // 5, int(room * BYTES_PER_TOKEN))
        longest = max(_SHORTEST_RESULT, shorter)
        compaction = evolve(compaction, longest_result=longest)
    return compaction


def _size(compaction: Compacted, messages: Sequence[Message]) -> int:
    """The estimated tokens of the messages that `compaction` leaves."""
    return sum(map(message_tokens, compaction.apply(messages)))
