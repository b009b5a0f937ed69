"""A response cache in this process."""

from __future__ import annotations

import asyncio
import math
import threading
from collections import OrderedDict

from agentrt.extend import checked, integer

_BYTES_PER_ITEM = 256
"""About what Python spends on an item, beside its key and value."""


class _Item:
    __slots__ = ("expires_at", "value")

    def __init__(self, value: bytes, expires_at: float) -> None:
        self.value = value
        self.expires_at = expires_at
        """On the event loop's clock."""


class MemoryCache:
    """A `ResponseCache` in this process's memory. When it would pass `max_bytes`, it forgets what was used longest ago.

    ```python
    agent = Agent(model, cache=MemoryCache(max_bytes=2**26))
    ```
    """

    def __init__(self, max_bytes: int = 64 * 2**20) -> None:
        self.max_bytes: int = checked("max_bytes", integer(1), max_bytes)
        """The most that `size_bytes` may be. The default is 64 MiB."""
        self.size_bytes = 0
        """What it holds now: keys, values, and 256 bytes for each item."""
        self._items: OrderedDict[str, _Item] = OrderedDict()
        self._lock = threading.Lock()  # An agent may serve event loops in several threads.

    async def get(self, key: str) -> bytes | None:
        """The value under `key`, or `None` if there is none or it has expired. Reading counts as a use."""
        with self._lock:
            item = self._items.get(key)
            if item is None or item.expires_at <= asyncio.get_running_loop().time():
                self._forget(key)
                return None
            self._items.move_to_end(key)
            return item.value

    async def set(self, key: str, value: bytes, ttl_s: float | None = None) -> None:
        """Keep `value` for `ttl_s` seconds, or with `None` until room is needed. One that can never fit is not kept."""
        expires_at = math.inf
        if ttl_s is not None:
            expires_at = asyncio.get_running_loop().time() + ttl_s
        size = _size(key, value)
        with self._lock:
            self._forget(key)
            if size <= self.max_bytes:
                self._items[key] = _Item(value, expires_at)
                self.size_bytes += size
            while self.size_bytes > self.max_bytes:
                oldest = next(iter(self._items))
                self._forget(oldest)

    def _forget(self, key: str) -> None:
        item = self._items.pop(key, None)
        if item is not None:
            self.size_bytes -= _size(key, item.value)


def _size(key: str, value: bytes) -> int:
    return _BYTES_PER_ITEM + len(key) + len(value)
