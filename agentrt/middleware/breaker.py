"""The breaker, which spares runs the wait for a model that is down."""

from __future__ import annotations

import asyncio
from collections.abc import Hashable

from agentrt.extend import Model, checked, integer, positive

_MOST_TRACKED = 1024
"""The breaker remembers this many accounts, and forgets the one whose last failure is the oldest."""


class _Health:
    """What the breaker knows of an account whose last request failed."""

    def __init__(self) -> None:
        self.failures = 0
        """Transient failures in a row."""
        self.next_probe = 0.0
        """When a request may try it first again, on the event loop's clock."""


class Breaker:
    """A model is down after `failures` transient failures in a row, and is then probed every `probe_after_s`."""

    def __init__(self, failures: int, probe_after_s: float) -> None:
        self._failures: int = checked("failures", integer(1), failures)
        self._probe_after_s: float = checked("probe_after_s", positive, probe_after_s)
        self._failing: dict[Hashable, _Health] = {}

    def should_put_off(self, model: Model) -> bool:
        """Whether the model is down. If a probe is due, this request becomes it, and others go on putting it off."""
        if not self._failing:
            return False
        health = self._failing.get(model.account)
        if health is None or health.failures < self._failures:
            return False
        now = asyncio.get_running_loop().time()
        if now < health.next_probe:
            return True
        health.next_probe = now + self._probe_after_s
        return False

    def update(self, model: Model, *, failed_transiently: bool) -> None:
        """Count a transient failure. Anything else shows that the model is up."""
        if not failed_transiently:
            if self._failing:
                self._failing.pop(model.account, None)
            return
        health = self._failing.pop(model.account, None) or _Health()
        health.failures += 1
        health.next_probe = asyncio.get_running_loop().time() + self._probe_after_s
        self._failing[model.account] = health
        if len(self._failing) > _MOST_TRACKED:
            oldest = next(iter(self._failing))
            del self._failing[oldest]
