"""One cap on what a whole job spends.

An attempt is sent only if the most that it could cost still fits. Unlike a run's budget, this never shortens a reply
or asks for a wrap-up: an item gets a whole answer, or is left for a later run of the job.
"""

from __future__ import annotations

import asyncio
import math
from typing import NamedTuple, Protocol

from agentrt.context.budget import DOLLARS, fit
from agentrt.context.meters import Claim
from agentrt.core.entries import Spend
from agentrt.core.errors import CapReached
from agentrt.history.conversation import Conversation
from agentrt.runtime.run import Run

_ATTEMPTS_UNTIL_KNOWN = 10
"""Until an item has been answered, each is taken to need so many attempts like its first."""
_MARGIN = 2
"""From then on, each is taken to need its first attempt and so many times the mean cost of an item."""
_MOST_REFUSALS = 20
"""One item may just be too large for what is left. After so many in a row, no more are tried."""


class Tally(Protocol):
    """What a job has spent."""

    @property
    def usd(self) -> float:
        """The sum so far."""

    async def add(self, usd: float) -> None:
        """Change `usd` at once, and wait until that is kept. The amount may be negative."""


class TallyInMemory:
    """The `Tally` of a job that has no store."""

    usd = 0.0

    async def add(self, usd: float) -> None:
        self.usd += usd


class _Reservation(NamedTuple):
    advance: float
    """What the tally was charged beforehand. It stands if the process dies."""
    rest: float
    """How much more the attempt could cost."""


class JobCap:
    """The meter of `max_cost_usd`, which all of a job's runs share."""

    def __init__(self, usd: float, tally: Tally) -> None:
        self._usd = usd
        self._tally = tally
        self._first_attempts: dict[Conversation, float] = {}
        """For each item that has been admitted, the most that its first attempt could cost."""
        self._open: dict[Claim, _Reservation] = {}
        self._refusals = 0
        self._dearest_attempt = 0.0
        self._answered = 0
        self._answered_usd = 0.0
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()

    def check(self) -> None:
        """Raise `CapReached` if the money has run out, so that an item need not begin a run to find that out."""
        if self._refusals >= _MOST_REFUSALS:
            raise CapReached(self._usd, self._tally.usd)

    def leave(self, conversation: Conversation, answered_for: float | None) -> None:
        """An item's run has ended. `answered_for` is its cost, if it has an answer."""
        self._first_attempts.pop(conversation, None)
        if answered_for:
            self._answered += 1
            self._answered_usd += answered_for
        self._changed.set()

    async def reserve(self, claim: Claim) -> None:
        most = fit(claim, DOLLARS, math.inf, 0, 0, claim.ctx)
        assert most is not None
        if _conversation_of(claim) not in self._first_attempts:
            await self._admit(claim, most)
        while most + sum(reservation.rest for reservation in self._open.values()) > self._left():
            if not self._open:
                raise self._reached(claim)
            await self._wait()
        advance = min(most, self._dearest_attempt or most)
        self._open[claim] = _Reservation(advance, most - advance)
        try:
            await self._tally.add(advance)
        except BaseException:
            await self.settle(claim, None)
            raise

    async def settle(self, claim: Claim, spend: Spend | None) -> None:
        cost = 0 if spend is None else DOLLARS.used(spend)
        self._dearest_attempt = max(self._dearest_attempt, cost)
        reservation = self._open.pop(claim)
        self._changed.set()
        await self._tally.add(cost - reservation.advance)

    async def _admit(self, claim: Claim, first_attempt: float) -> None:
        """Wait until the item can probably be finished beside the others, so that no money goes on half an answer."""
        conversation = _conversation_of(claim)
        async with self._queue:
            if conversation in self._first_attempts:  # Another of its attempts was ahead in the queue.
                return
            while self._first_attempts and self._needed_with(first_attempt) > self._left():
                await self._wait()
            if first_attempt + self._mean_item() > self._left():
                self._refusals += 1
                raise self._reached(claim)
            self._refusals = 0
            self._first_attempts[conversation] = first_attempt

    def _needed_with(self, first_attempt: float) -> float:
        """What the items under way and one more will probably need."""
        first_attempts = sum(self._first_attempts.values()) + first_attempt
        if not self._answered:
            return first_attempts * _ATTEMPTS_UNTIL_KNOWN
        return first_attempts + (len(self._first_attempts) + 1) * _MARGIN * self._mean_item()

    def _mean_item(self) -> float:
        return self._answered_usd / self._answered if self._answered else 0

    def _left(self) -> float:
        return self._usd - self._tally.usd

    async def _wait(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _reached(self, claim: Claim) -> CapReached:
        """The error names the item's own run, so that it ends that one and not only a sub-agent's."""
        assert isinstance(claim.ctx, Run)
        conversation = _conversation_of(claim)
        *_, own = (run for run in claim.ctx.lineage() if run.conversation is conversation)
        return CapReached(self._usd, self._tally.usd, own.run_id)


def _conversation_of(claim: Claim) -> Conversation:
    """The conversation of the item that the attempt is for, even if a sub-agent or a tool's own run makes it."""
    return (claim.payer or claim.ctx).conversation
