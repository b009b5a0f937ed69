"""A compaction: the entry, and what it makes of a list of messages."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve, field, frozen

from agentrt._util.text import clip
from agentrt.core.messages import DATE, Message, Note, Response, ToolResult, UserMessage
from agentrt.core.usage import BYTES_PER_TOKEN
from agentrt.core.value import Value

SUMMARY = "summary"
"""The `source` of the note that holds a summary."""
_LEFT_OUT = "[An attachment was left out.]"


@frozen(eq=False, repr=False)
class Compacted(Value):
    """From here on, the prompt shows a summary in place of the older turns. The transcript keeps them."""

    summary: str | None = field(repr=False)
    """The whole text of the summary's note; `None` if results are only shortened."""
    kept_turns: int
    """How many of the newest turns stay in the prompt. A turn is a reply with its results."""
    longest_result: int | None = None
    """The most characters that a kept result may have, its media counted as text. `None` for no bound.

    A longer one keeps the attachments that fit or, if its text alone is too long, the head and tail of that.
    """

    def apply(self, messages: Sequence[Message]) -> list[Message]:
        """The prompt that `messages` become. The first and newest user messages, the date and pinned notes stay."""
        cut = cut_position(messages, self.kept_turns)
        kept = [self._shortened(message) for message in messages[cut:]]
        if self.summary is None:
            return [*messages[:cut], *kept]
        users = [position for position, message in enumerate(messages) if isinstance(message, UserMessage)]
        first_and_newest = sorted({*users[:1], *users[-1:]})
        pinned = [messages[position] for position in first_and_newest if position < cut]
        dates = [message for message in messages[:cut] if isinstance(message, Note) and message.source == DATE]
        newest = {
            each.source: position for position, each in enumerate(messages) if isinstance(each, Note) and each.pinned
        }
        notes = [messages[position] for position in sorted(newest.values()) if position < cut]
        return [*pinned[:1], Note(self.summary, SUMMARY), *dates[-1:], *notes, *pinned[1:], *kept]

    def _shortened(self, message: Message) -> Message:
        limit = self.longest_result
        if limit is None or not isinstance(message, ToolResult) or result_size(message) <= limit:
            return message
        room = limit - len(message.text)
        if room < 0:
            markers = f"\n{_LEFT_OUT}" * len(message.media)
            return evolve(message, content=clip(message.text, limit) + markers)
        parts = []
        for part in message.parts():
            size = 0 if isinstance(part, str) else part.estimated_tokens * BYTES_PER_TOKEN
            if size <= room:
                parts.append(part)
                room -= size
            else:
                parts.append(_LEFT_OUT)
        return evolve(message, content=tuple(parts))


def result_size(result: ToolResult) -> int:
    """In characters, with media counted as the text that would cost as much."""
    return len(result.text) + sum(media.estimated_tokens for media in result.media) * BYTES_PER_TOKEN


def cut_position(messages: Sequence[Message], kept_turns: int) -> int:
    """The index at which the last `kept_turns` turns begin. It is never between a call and its result."""
    replies = [position for position, message in enumerate(messages) if isinstance(message, Response)]
    if not replies:
        return 0
    if kept_turns:
        return replies[-min(kept_turns, len(replies))]
    last = messages[replies[-1]]
    results = len(last.tool_calls) if isinstance(last, Response) else 0
    return replies[-1] + 1 + results
