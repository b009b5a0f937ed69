"""Asking a host to cache a prompt: where Anthropic's marks go, and OpenAI's settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from agentrt.core.messages import Message, Response
from agentrt.core.request import CacheLifetime, Request
from agentrt.providers.history import echoed
from agentrt.providers.profile import Profile
from agentrt.providers.target import Json, Target

CACHE_MARKS = {
    "5m": {"cache_control": {"type": "ephemeral"}},
    "1h": {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
}
"""For each lifetime, the field which asks Anthropic to cache the prompt up to the end of its block."""
_LOOK_BACK_BLOCKS = 20


def mark_lifetime(request: Request, target: Target) -> CacheLifetime:
    """The lifetime of all of a request's cache marks.

    Anthropic refuses a mark of an hour after a shorter one, and two lifetimes on one block. So a mark in `extra_body`
    decides for the others.
    """
    own_mark = target.extra_body.get("cache_control")
    if isinstance(own_mark, Mapping):
        return "1h" if own_mark.get("ttl") == "1h" else "5m"
    return request.cache_lifetime if target.profile.hour_marks else "5m"


def system_blocks(request: Request, lifetime: CacheLifetime) -> list[Json]:
    """The system prompt, with a cache mark after the part that every run shares."""
    system = request.system or ""
    split = len(system) if request.stable_system is None else request.stable_system
    stable = {"type": "text", "text": system[:split], **CACHE_MARKS[lifetime]}
    rest = {"type": "text", "text": system[split:]}
    return [block for block in (stable, rest) if str(block["text"]).strip()]


def marked_positions(request: Request, messages: Sequence[Message], target: Target) -> list[int]:
    """Which of the `messages` that are sent get a cache mark. With the tools and the system prompt, four at most.

    Anthropic looks for a cached prompt only in the 20 blocks before a mark. After a turn that added more, the place
    where the last request ended is marked again.
    """
    positions = [len(messages) - 1] if _marks_newest(request) else []
    if "cache_control" in target.extra_body:  # It takes one of the four.
        return positions
    added_blocks = 0
    before_reply = False
    for position in reversed(range(len(messages))):
        message = messages[position]
        if isinstance(message, Response):
            before_reply = True
            added_blocks += 1 + max(len(message.tool_calls), len(echoed(message, target)))
        elif before_reply:
            return [position, *positions] if added_blocks >= _LOOK_BACK_BLOCKS else positions
        else:
            added_blocks += 1 if isinstance(message.content, str) else 1 + len(message.content)
    return positions


def openai_cache_settings(request: Request, profile: Profile) -> Json:
    """The fields about the prompt cache that both OpenAI dialects have."""
    settings: Json = {}
    if request.cache_prompt and request.cache_key and profile.takes_cache_key:
        settings["prompt_cache_key"] = request.cache_key
    if request.cache_prompt and request.cache_lifetime == "1h" and profile.cache_retention:
        settings["prompt_cache_retention"] = "24h"  # The only choice that lasts an hour.
    return settings


def _marks_newest(request: Request) -> bool:
    """Whether the newest message gets a cache mark.

    A cache write costs extra, so a first turn with no tools, which may never be read again, gets none.
    """
    if not request.messages or isinstance(request.messages[-1], Response):
        return False
    return bool(request.tools or request.hosted_tools) or any(
        isinstance(message, Response) for message in reversed(request.messages)
    )
