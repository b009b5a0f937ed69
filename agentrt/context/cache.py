"""A response cache that knows whose each reply is."""

from __future__ import annotations

from abc import ABC, abstractmethod

from agentrt.history.conversation import Conversation


class OwnedCache(ABC):
    """A base for a `ResponseCache` that can erase a conversation's replies. `set_for` is called in place of `set`."""

    @abstractmethod
    async def set_for(self, conversation: Conversation, key: str, value: bytes, ttl_s: float | None) -> None:
        """As `ResponseCache.set`, for a reply in this conversation, which has an `id`, a `tenant` and a `user`."""
