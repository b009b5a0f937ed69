"""What a run has used so far, across its resumptions and with its sub-agents."""

from __future__ import annotations

from attrs import define, field

from agentrt.core.entries import Charge, ChildEntry, Entry, RunEnd, RunStart, Spend, ToolStart
from agentrt.core.messages import Response, ToolResult
from agentrt.core.usage import NO_USAGE, Usage
from agentrt.core.verdicts import StopCause


@define(repr=False)
class Totals:
    """A run's counts, folded from its entries."""

    turns: int = 0
    """The replies that entered the transcript."""
    model_calls: int = 0
    """Every attempt, a sub-agent's too."""
    tool_calls: int = 0
    """Every call that has a result, a sub-agent's too."""
    usage: Usage = NO_USAGE
    """The tokens of every attempt."""
    priced_usd: float | None = None
    """The cost of the attempts that had a price. `None` until there is one."""
    elapsed_s: float = 0
    """Working time. After a crash, the last time on record stands for the end."""
    last_attempt: int = 0
    """The highest attempt number on record."""
    last_seq: int = 0
    """The highest event number on record."""
    _has_unpriced: bool = field(default=False, init=False)
    _clock_zero: float = field(default=0, init=False)
    """The time at which the run would have started, had it never paused."""

    @property
    def cost_usd(self) -> float | None:
        """`None` unless every attempt that used tokens had a price."""
        return None if self._has_unpriced else self.priced_usd

    def add(self, entry: Entry) -> None:
        """Count one entry."""
        if isinstance(entry, Spend):
            self._add_spend(entry)
            self.last_attempt = max(self.last_attempt, entry.attempt)
            self.last_seq = entry.seq
        elif isinstance(entry, Response):
            if entry.model and entry.stopped_by is not StopCause.CANCELLED:
                self.turns += 1
        elif isinstance(entry, ToolResult):
            self.tool_calls += 1
        elif isinstance(entry, ToolStart):
            self._saw(entry.time)
        elif isinstance(entry, RunStart):
            self._clock_zero = entry.time - self.elapsed_s
        elif isinstance(entry, RunEnd):
            self.elapsed_s = entry.elapsed_s
            self.last_attempt = entry.attempts
            self.last_seq = entry.seq
        elif isinstance(entry, ChildEntry | Charge):
            self._add_from_child(entry)

    def _add_from_child(self, entry: Entry) -> None:
        while isinstance(entry, ChildEntry):
            entry = entry.entry
        if isinstance(entry, ToolResult):
            self.tool_calls += 1
        elif isinstance(entry, Spend):
            self._add_spend(entry)
        elif isinstance(entry, Charge):
            self.tool_calls += entry.tool_calls
            if entry.spend is not None:
                self._add_spend(entry.spend)

    def _add_spend(self, spend: Spend) -> None:
        self.usage += spend.usage
        self.model_calls += 1
        self._saw(spend.time)
        if spend.cost_usd is not None:
            self.priced_usd = (self.priced_usd or 0) + spend.cost_usd
        elif not self._has_unpriced and spend.usage != NO_USAGE:
            self._has_unpriced = True

    def _saw(self, time: float) -> None:
        self.elapsed_s = max(self.elapsed_s, time - self._clock_zero)
