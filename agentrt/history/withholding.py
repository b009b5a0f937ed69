"""What is left out of later prompts after a run's content was refused, so that the conversation can go on.

Only messages that no model has answered are touched, and as little as possible. The transcript keeps everything.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from attrs import define, evolve, field

from agentrt._util.text import clip
from agentrt.core.entries import Entry, RunEnd, RunStart
from agentrt.core.messages import Message, Note, Response, ToolResult, UserMessage
from agentrt.core.verdicts import StopCause

Unanswered: TypeAlias = UserMessage | ToolResult | Note
"""A message that can stand after the newest reply."""
Reason: TypeAlias = Literal["media", "length", "content", "guard"]
"""What a host refused a request for, or `"guard"` if a guard stopped the run."""

_LONGEST_TEXT = 8000
_WITHHELD = "[Left out: the provider refused a request that held this.]"


class Withheld(NamedTuple):
    """Why content was left out, and of how many messages."""

    reason: Reason
    """What the run before was refused for."""
    messages: int
    """How many messages were shortened or left out."""


@define(eq=False, repr=False)
class SinceLastReply:
    """What has happened since a model last replied."""

    earlier_refusals: int = 0
    """How many runs before the last a host refused."""
    _came_within: list[bool] = field(factory=list)
    """For each user message since the last run started, whether it came within the run or after its end."""
    _end: RunEnd | None = None

    def add(self, entry: Entry) -> None:
        """Take the transcript's next entry."""
        if isinstance(entry, Response):
            self.earlier_refusals = 0
            self._came_within = []
            self._end = None
        elif isinstance(entry, UserMessage):
            self._came_within.append(self._end is None)
        elif isinstance(entry, RunEnd):
            self._end = entry
        elif isinstance(entry, RunStart):
            if not entry.resumed:
                self._came_within = []
                if self._end is not None and self._end.prompt_refused:
                    self.earlier_refusals += 1
            self._end = None

    def own_prompts(self, prompt: Sequence[Message]) -> list[UserMessage]:
        """What the user sent within the last run. No compaction hides a message that follows the last reply."""
        newest_first = (message for message in reversed(prompt) if isinstance(message, UserMessage))
        return [message for within, message in zip(reversed(self._came_within), newest_first, strict=False) if within]


def withhold(prompt: Sequence[Message], end: RunEnd, recent: SinceLastReply) -> tuple[list[Message], Withheld | None]:
    """`prompt` without what the run with this `end` was refused for, and what was withheld, if anything was."""
    start = _after_last_reply(prompt)
    unanswered = [message for message in prompt[start:] if not isinstance(message, Response)]
    reason: Reason = "guard"
    if end.prompt_refused:
        reason = end.refused_for or "content"
    own = {id(message) for message in recent.own_prompts(prompt)}
    if reason == "guard":
        kept = [message for message in unanswered if id(message) not in own]
    elif reason == "media":
        kept = [_without_media(message) for message in unanswered]
    else:
        kept = _reduced(unanswered, own, recent.earlier_refusals)
    unchanged = {id(message) for message in kept}
    changed = [message for message in unanswered if id(message) not in unchanged]
    withheld = Withheld(reason, len(changed)) if changed else None
    return [*prompt[:start], *kept], withheld


def was_refused(end: RunEnd) -> bool:
    """Whether a run with this end was refused for its content, by its host or by a guard."""
    return end.prompt_refused or end.cause is StopCause.REFUSED


def _after_last_reply(entries: Sequence[Entry]) -> int:
    """The index just after the last reply, or 0 if there is none."""
    start = len(entries)
    while start and not isinstance(entries[start - 1], Response):
        start -= 1
    return start


def _reduced(messages: list[Unanswered], own: set[int], earlier_refusals: int) -> list[Unanswered]:
    """Drop media and shorten long texts. If there are none, drop the run's own prompts, whose `id()` is in `own`.

    The text of tool results goes too, but only after a second refusal.
    """
    kept = [_shortened(_without_media(message)) for message in messages]
    if kept != messages:
        return kept
    kept = [message for message in messages if id(message) not in own]
    if earlier_refusals:
        return [_without_result_text(message) for message in kept]
    return kept


def _without_result_text(message: Unanswered) -> Unanswered:
    if not isinstance(message, ToolResult):
        return message
    return evolve(message, content=f"The call has ended. {_WITHHELD}")


def _without_media(message: Unanswered) -> Unanswered:
    if not message.media:
        return message
    texts = [part if isinstance(part, str) else _WITHHELD for part in message.parts()]
    return evolve(message, content="\n".join(texts))


def _shortened(message: Unanswered) -> Unanswered:
    if len(message.text) <= _LONGEST_TEXT:
        return message
    return evolve(message, content=clip(message.text, _LONGEST_TEXT // 2))
