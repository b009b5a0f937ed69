"""What a response cache is, and when it is used."""

from __future__ import annotations

from typing import Protocol, runtime_checkable

from attrs import frozen

from agentrt.core.fields import Checked, flag, positive, setting


@frozen
class CachePolicy(Checked):
    response_cache_enabled: bool = setting(flag, True)
    ttl_s: float | None = setting(positive, None)


@runtime_checkable
class ResponseCache(Protocol):
    """Keys are hashes. Values hold replies, so they are payload. Any failure counts as a miss."""

    async def get(self, key: str) -> bytes | None: ...

    async def set(self, key: str, value: bytes, ttl_s: float | None) -> None: ...
