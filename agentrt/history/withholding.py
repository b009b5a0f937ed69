"""What is left out of later prompts after a run's content was refused, so that the conversation can go on.

Only messages that no model has answered are touched, and as little of them as may do. The transcript keeps everything.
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
Reason: TypeAlias = Literal["media", "length", "content", "guard"]

_LONGEST_TEXT = 8000
_WITHHELD = "[Left out: the provider refused a request that held this.]"


class Withheld(NamedTuple):
    """Why content was left out, and of how many messages."""

    reason: Reason
    messages: int


def withhold(prompt: Sequence[Message], end: RunEnd, earlier: Sequence[Entry]) -> tuple[list[Message], Withheld | None]:
    """`prompt` without what the run with this `end` was refused for. `earlier` is the transcript so far."""
    own_prompts, earlier_refusals = _since_the_last_reply(earlier)
    start = len(prompt)
    while start and not isinstance(prompt[start - 1], Response):
        start -= 1
    unanswered = [message for message in prompt[start:] if not isinstance(message, Response)]
    reason: Reason = (end.refused_for or "content") if end.prompt_refused else "guard"
    own = {id(message) for message in own_prompts}
    if reason == "guard":
        kept = [message for message in unanswered if id(message) not in own]
    elif reason == "media":
        kept = [_without_media(message) for message in unanswered]
    else:
        kept = _less(unanswered, own, earlier_refusals)
    unchanged = {id(message) for message in kept}
    changed = sum(id(message) not in unchanged for message in unanswered)
    return [*prompt[:start], *kept], Withheld(reason, changed) if changed else None


def was_refused(end: RunEnd) -> bool:
    """Whether a run with this end was refused for its content, by its host or by a guard."""
    return end.prompt_refused or end.cause is StopCause.REFUSED


def _since_the_last_reply(entries: Sequence[Entry]) -> tuple[list[UserMessage], int]:
    """Since the last reply: what the user sent within the last run, and how many runs before it a host refused."""
    start = len(entries)
    while start and not isinstance(entries[start - 1], Response):
        start -= 1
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
    return own_prompts, refusals


def _less(messages: list[Unanswered], own: set[int], earlier_refusals: int) -> list[Unanswered]:
    """First the bulk goes, or if there is none the run's own prompt. Tool results go only after a second refusal."""
    kept = [_shortened(_without_media(message)) for message in messages]
    if kept != messages:
        return kept
    kept = [message for message in messages if id(message) not in own]
    if earlier_refusals:
        return [evolve(m, content=f"The call has ended. {_WITHHELD}") if m.role == "tool" else m for m in kept]
    return kept


def _without_media(message: Unanswered) -> Unanswered:
    if not message.media:
        return message
    return evolve(message, content="\n".join(part if isinstance(part, str) else _WITHHELD for part in message.parts()))


def _shortened(message: Unanswered) -> Unanswered:
    if len(message.text) <= _LONGEST_TEXT:
        return message
    return evolve(message, content=clip(message.text, _LONGEST_TEXT // 2))
