"""A run's working time, and `max_wall_clock_s`."""

from __future__ import annotations

import asyncio

from agentrt.core.errors import LimitExceeded


class Stopwatch:
    """Times are on the event loop's clock."""

    def __init__(self, run_id: str, limit_s: float | None, elapsed_s: float, parent: Stopwatch | None) -> None:
        """`elapsed_s` is the run's working time before this start."""
        self._run_id = run_id
        self._limit_s = limit_s
        self._began = asyncio.get_running_loop().time() - elapsed_s
        self.own_deadline = None if limit_s is None else self._began + limit_s
        """When this run's own limit runs out, or `None` if it has none."""
        self.deadline: float | None = self.own_deadline
        """The earliest of this run's and its ancestors'."""
        self._earlier: Stopwatch | None = None
        if parent is not None and parent.deadline is not None:
            if self.deadline is None or parent.deadline < self.deadline:
                self.deadline = parent.deadline
                self._earlier = parent

    @property
    def elapsed_s(self) -> float:
        """The seconds that the run has worked, across its resumptions."""
        return asyncio.get_running_loop().time() - self._began

    def check(self) -> None:
        """Raise `LimitExceeded` if the deadline has passed."""
        if self._earlier is not None:
            self._earlier.check()
        elif self.deadline is not None and asyncio.get_running_loop().time() >= self.deadline:
            raise self.out_of_time()

    def out_of_time(self) -> LimitExceeded:
        """The error for this run's own limit."""
        return LimitExceeded("max_wall_clock_s", self._limit_s or 0, self._run_id)
