"""What is left out of later prompts after a run's content was refused, so that the conversation can go on.

Only messages that no model has answered are touched, and as little as possible. The transcript keeps everything.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from attrs import evolve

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


class _SinceLastReply(NamedTuple):
    """What has happened since a model last replied."""

    own_prompts: list[UserMessage]
    """What the user sent within the last run."""
    earlier_refusals: int
    """How many runs before the last a host refused."""


def withhold(prompt: Sequence[Message], end: RunEnd, earlier: Sequence[Entry]) -> tuple[list[Message], Withheld | None]:
    """`prompt` without what the run with this `end` was refused for, and what was withheld, if anything was.

    `earlier` is the transcript so far.
    """
    recent = _since_the_last_reply(earlier)
    start = _after_last_reply(prompt)
    unanswered = [message for message in prompt[start:] if not isinstance(message, Response)]
    reason: Reason = "guard"
    if end.prompt_refused:
        reason = end.refused_for or "content"
    own = {id(message) for message in recent.own_prompts}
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


def _since_the_last_reply(entries: Sequence[Entry]) -> _SinceLastReply:
    start = _after_last_reply(entries)
    end = None
    own_prompts: list[UserMessage] = []
    refusals = 0
    for entry in entries[start:]:
        if isinstance(entry, RunEnd):
            end = entry
        elif isinstance(entry, RunStart):
            if not entry.resumed:
                own_prompts = []
                if end is not None and end.prompt_refused:
                    refusals += 1
            end = None
        elif isinstance(entry, UserMessage) and end is None:
            own_prompts.append(entry)
    return _SinceLastReply(own_prompts, refusals)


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
