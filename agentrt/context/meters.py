"""The shapes of meters, which count a run's work before it is done and may refuse it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Protocol, Self, runtime_checkable

from attrs import define

from agentrt.context.run import RunContext
from agentrt.core.entries import Spend
from agentrt.core.request import Request
from agentrt.core.verdicts import StopCause
from agentrt.history.estimate import generous_audio_tokens, prompt_tokens


@define(eq=False, slots=False)  # With slots, `cached_property` would slow every attribute.
class Claim:
    """An attempt that is about to be sent."""

    request: Request
    """What will be sent, but for its cap."""
    ctx: RunContext
    """The run that sends it, which may be a sub-agent's."""
    max_tokens: int | None
    """The cap that will be sent. A meter may lower it."""
    limited_by: StopCause | None = None
    """The budget that lowered the cap. If the cap cuts the reply, the run ends for this cause."""
    implicit_cap: bool = False
    """Whether the cap is only the budget's, so that a reply which it cuts may be asked for with a larger one."""
    most_searches: int | None = None
    """The bound on hosted searches that will be sent, where the host takes one. A budget sets it, and may lower it."""
    payer: RunContext | None = None
    """In `reserve`, if the meter is that of a run whose tool started `ctx`: that run, whose tenant and user pay."""

    @cached_property
    def input_tokens(self) -> int:
        """An estimate of the prompt's size that is meant never to be too low."""
        return prompt_tokens(self.request, self.ctx.transcript, generous=True)

    @cached_property
    def audio_tokens(self) -> int:
        """How many of `input_tokens` may be audio, which can cost many times as much."""
        return min(self.input_tokens, generous_audio_tokens(self.request))


@runtime_checkable
class Meter(Protocol):
    """Sees every attempt, a sub-agent's too. Each `reserve` that returns is followed by exactly one `settle`."""

    async def reserve(self, claim: Claim) -> None:
        """Wait, lower `claim.max_tokens`, or raise a verdict or an error to keep the attempt from starting."""

    async def settle(self, claim: Claim, spend: Spend | None) -> None:
        """`spend` is what the attempt used, or `None` if another meter kept it from starting."""


@runtime_checkable
class ToolCallMeter(Protocol):
    """Sees every reply's tool calls before they run, a sub-agent's too."""

    async def reserve_calls(self, wanted: int) -> int:
        """How many of `wanted` calls may run now, at least one. Raise a verdict or an error to allow none."""

    async def settle_calls(self, reserved: int, used: int) -> None:
        """Of the calls that this meter `reserved`, `used` have a result. Any other is reserved again later."""


class SharedMeter(ABC):
    """A `Meter` whose count is kept outside the run, so that a claim may have to wait for another run's.

    Runs reserve from such meters last, in the order of their `count`, so that no two wait for each other.
    """

    count: str
    """Names what is counted. A run and its sub-agents reserve once for each count."""

    @abstractmethod
    def joined(self, other: Self) -> Self:
        """One meter that holds the limits of this one and of `other`, which has the same `count`."""

    @abstractmethod
    async def reserve(self, claim: Claim) -> None:
        """As `Meter.reserve`."""

    @abstractmethod
    async def settle(self, claim: Claim, spend: Spend | None) -> None:
        """As `Meter.settle`."""
