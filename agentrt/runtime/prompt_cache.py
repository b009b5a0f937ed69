"""Reaching the prompt that a host has cached: the key that routes to it, and side calls that follow it."""

from __future__ import annotations

from functools import lru_cache
from hashlib import sha256

from attrs import evolve

from agentrt.core.errors import PromptChanged
from agentrt.core.messages import Response
from agentrt.core.request import Request
from agentrt.history.transcript import Transcript


@lru_cache(maxsize=256)
def routing_key(tenant: str | None, user: str | None) -> str:
    """A digest for `Request.cache_key`.

    The conversation is no part of it, so that a new one finds the tools and the system prompt already cached.
    """
    return sha256(ascii(("agentrt prompt cache", tenant, user)).encode()).hexdigest()[:32]


def following(side_call: Request, turn: Request) -> Request:
    """`side_call` at the end of `turn`, with all of the settings that a host's cache depends on."""
    return evolve(
        turn,
        model=side_call.model,
        system=side_call.system or turn.system,
        messages=(*turn.messages, *side_call.messages),
        max_tokens=side_call.max_tokens or turn.max_tokens,
        purpose=side_call.purpose,
        response_format=None,
        hosted_tools=(),  # The host would run them.
        follows_turn=True,
        on_output=None,
    )


def check_follows_turn(request: Request, transcript: Transcript) -> None:
    """Raise `PromptChanged` unless `request` is the last turn's prompt, perhaps its reply, and one more message.

    A layer may redact only turns. So a side call must not show what that turn did not show in the same form.
    """
    last = transcript.last_prompt
    prompt = last.compared_with(request)
    added = request.messages[prompt.kept : -1]
    if last.model is None or prompt.changed or not all(isinstance(message, Response) for message in added):
        raise PromptChanged("the side call does not begin as the last turn's request did, so it was not sent")
