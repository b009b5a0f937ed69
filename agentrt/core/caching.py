"""What a response cache is, and when it is used."""

from __future__ import annotations

from typing import Protocol, runtime_checkable

from attrs import frozen

from agentrt.core.fields import Checked, flag, positive, setting


@frozen(eq=False, repr=False)
class CachePolicy(Checked):
    """How the response cache is used, if the agent has one. A provider's prompt cache is `cache_prompt`."""

    response_cache_enabled: bool = setting(flag, True)
    """Whether replies are read from the cache and stored in it. On by default."""
    ttl_s: float | None = setting(positive, None)
    """For how many seconds a reply is kept, from when it is stored. By default it does not expire."""
    hosted_replies: bool = setting(flag, False)
    """Whether a reply that used a hosted tool is cached too. By default it is not, since the web changes."""


@runtime_checkable
class ResponseCache(Protocol):
    """Where `Agent(cache=...)` keeps replies. A call that raises, or takes over 5 s, counts as a miss.

    Keys are hashes. Values hold replies, so guard them as you would a conversation.
    """

    async def get(self, key: str) -> bytes | None:
        """The value stored under `key`, or `None` if there is none or it has expired."""

    async def set(self, key: str, value: bytes, ttl_s: float | None) -> None:
        """Store `value` under `key` for `ttl_s` seconds, or with no expiry if that is `None`."""
