"""One cap on what a whole job spends.

An attempt is sent only if the most that it could cost still fits. Unlike a run's budget, this never shortens a reply
or asks for a wrap-up: an item gets a whole answer, or is left for a later run of the job.
"""

from __future__ import annotations

import asyncio
import math
from typing import NamedTuple, Protocol

from attrs import define

from agentrt.context.budget import DOLLARS, fit
from agentrt.context.meters import Claim
from agentrt.core.entries import Spend
from agentrt.core.errors import CapReached
from agentrt.history.conversation import Conversation
from agentrt.runtime.run import Run

_ATTEMPTS_UNTIL_KNOWN = 10
"""Until an item has been answered, each is taken to need so many attempts."""
_MARGIN = 2
"""From then on, each is taken to need room for one attempt and so many times the mean cost of an item."""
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


@define
class _Mean:
    """The mean of some amounts. It is 0 until there is one."""

    count: int = 0
    usd: float = 0

    def add(self, usd: float) -> None:
        self.count += 1
        self.usd += (usd - self.usd) / self.count


class JobCap:
    """The meter of `max_cost_usd`, which all of a job's runs share.

    `reserve` keeps the cap. `admit` only guesses how many items can be finished, so that little goes on half answers.
    """

    def __init__(self, usd: float, tally: Tally) -> None:
        self._usd = usd
        self._tally = tally
        self._admitted: set[Conversation] = set()
        self._unsent: set[Conversation] = set()
        """The admitted items that have yet to send an attempt."""
        self._open: dict[Claim, _Reservation] = {}
        self._refusals = 0
        self._dearest_attempt = 0.0
        self._attempt_bound = _Mean()
        """Of the most that each attempt could have cost."""
        self._item_cost = _Mean()
        """Of the items that were answered."""
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()

    async def admit(self, conversation: Conversation) -> None:
        """Wait until the item can probably be finished beside the others. Raises `CapReached` if the money is gone.

        This comes before the item's run, so the wait does not count towards `max_wall_clock_s`.
        """
        if not self._has_room():
            async with self._queue:  # So each change wakes one item, and not all that wait.
                while not self._has_room():
                    await self._wait()
        if self._refusals >= _MOST_REFUSALS:
            raise CapReached(self._usd, self._tally.usd)
        self._admitted.add(conversation)
        self._unsent.add(conversation)

    def count_answer(self, usd: float) -> None:
        """Learn what an answered item has cost."""
        self._item_cost.add(usd)

    def leave(self, conversation: Conversation) -> None:
        """The item's run has ended, or will not begin."""
        self._admitted.discard(conversation)
        self._unsent.discard(conversation)
        self._changed.set()

    async def reserve(self, claim: Claim) -> None:
        most = fit(claim, DOLLARS, total=math.inf, spent=0, reserved=0, owner=claim.ctx)
        assert most is not None
        conversation = _conversation_of(claim)
        needed = most
        if conversation in self._unsent:  # Better to leave an item unstarted than unfinished.
            needed += self._item_cost.usd
        while needed + sum(reservation.rest for reservation in self._open.values()) > self._left():
            if not self._open:
                self._refusals += 1
                raise self._reached(claim)
            await self._wait()
        self._refusals = 0
        self._unsent.discard(conversation)
        self._attempt_bound.add(most)
        self._changed.set()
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

    def _has_room(self) -> bool:
        """Whether one more item may begin. One always may, since only `reserve` knows what it needs."""
        if not self._admitted:
            return True
        return (len(self._admitted) + 1) * self._need_of_an_item() <= self._left()

    def _need_of_an_item(self) -> float:
        """What an item will probably need. While nothing is known, items start one at a time."""
        if self._item_cost.count:
            return self._attempt_bound.usd + _MARGIN * self._item_cost.usd
        if self._attempt_bound.count:
            return _ATTEMPTS_UNTIL_KNOWN * self._attempt_bound.usd
        return math.inf

    def _left(self) -> float:
        return self._usd - self._tally.usd

    async def _wait(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _reached(self, claim: Claim) -> CapReached:
        """The error names the item's own run, so that it ends that one and not only a sub-agent's."""
        own = claim.payer or claim.ctx
        assert isinstance(own, Run)
        while own.parent is not None:
            own = own.parent
        return CapReached(self._usd, self._tally.usd, own.run_id)


def _conversation_of(claim: Claim) -> Conversation:
    """The conversation of the item that the attempt is for, even if a sub-agent or a tool's own run makes it."""
    return (claim.payer or claim.ctx).conversation
