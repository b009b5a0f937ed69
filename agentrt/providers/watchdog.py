"""One timer for an attempt. It is moved only when it fires, so progress costs one clock reading."""

from __future__ import annotations

import asyncio
import math
from typing import Any, Self


class Watchdog:
    """Raises `TimeoutError` out of its block when the time allowed has passed."""

    def __init__(self, seconds: float, later_s: float) -> None:
        """Allow `seconds` at first.

        `later_s` is what `allow` will usually be given. The timer first fires no later than that, so such a call of
        `allow` does not have to set it again.
        """
        self._loop = asyncio.get_running_loop()
        self._timeout = asyncio.timeout(None)
        now = self._loop.time()
        self._deadline = now + seconds
        self._first_check = now + min(seconds, later_s)
        self._timer: asyncio.TimerHandle | None = None
        self._fires_at = math.inf
        self.paused = False
        """Set it to stop the count until the next `allow`."""

    def allow(self, seconds: float) -> None:
        """Allow `seconds` from now, in place of what was left, and end any pause."""
        self._deadline = self._loop.time() + seconds
        self.paused = False
        if self._deadline < self._fires_at:
            self._arm(self._deadline)

    def _arm(self, when: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._fires_at = when
        self._timer = self._loop.call_at(when, self._fire)

    def _fire(self) -> None:
        if self.paused:
            self._fires_at = math.inf
        elif self._deadline > self._fires_at:
            self._arm(self._deadline)
        else:
            self._fires_at = -math.inf
            self._timeout.reschedule(self._loop.time())

    def expired(self) -> bool:
        """Whether the time ran out, as opposed to a `TimeoutError` from elsewhere."""
        return self._timeout.expired()

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        self._arm(self._first_check)
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        if self._timer is not None:
            self._timer.cancel()
        await self._timeout.__aexit__(*exc_info)
