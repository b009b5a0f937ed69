"""A response cache in this process."""

from __future__ import annotations

import asyncio
import math
import threading
from collections import OrderedDict

from agentrt.core.fields import checked, integer

_BYTES_PER_ENTRY = 256  # What Python itself spends on one.


class MemoryCache:
    """When it would pass `max_bytes`, it forgets what was used longest ago."""

    def __init__(self, max_bytes: int = 64 * 2**20) -> None:
        self.max_bytes: int = checked("max_bytes", integer(1), max_bytes)
        self.size_bytes = 0
        self._entries: OrderedDict[str, tuple[bytes, float]] = OrderedDict()
        self._lock = threading.Lock()  # An agent may serve event loops in several threads.

    async def get(self, key: str) -> bytes | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None or entry[1] <= asyncio.get_running_loop().time():
                self._forget(key)
                return None
            self._entries.move_to_end(key)
            return entry[0]

    async def set(self, key: str, value: bytes, ttl_s: float | None = None) -> None:
        with self._lock:
            self._forget(key)
            if _size(key, value) <= self.max_bytes:
                self._entries[key] = value, math.inf if ttl_s is None else asyncio.get_running_loop().time() + ttl_s
                self.size_bytes += _size(key, value)
            while self.size_bytes > self.max_bytes:
                self._forget(next(iter(self._entries)))

    def _forget(self, key: str) -> None:
        if (entry := self._entries.pop(key, None)) is not None:
            self.size_bytes -= _size(key, entry[0])


def _size(key: str, value: bytes) -> int:
    return _BYTES_PER_ENTRY + len(key) + len(value)
