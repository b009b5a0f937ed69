"""A cap for each tenant or user and period, shared by every process on the store.

An attempt reserves in one conditional write, which fails if anyone has used more since it looked. Amounts are stored
as integers, of tokens or of billionths of a dollar, so sums never drift.
"""

from __future__ import annotations

import asyncio
import copy
import inspect
import math
import random
import time
import weakref
from contextlib import suppress
from types import EllipsisType
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from agentrt._util.awaiting import awaited
from agentrt.context.budget import DOLLARS, Unit, fit
from agentrt.context.meters import Claim, SharedMeter
from agentrt.core.entries import Spend
from agentrt.core.errors import ConfigError, StoreError
from agentrt.core.fields import checked, number, one_of, optional, positive, text
from agentrt.core.prices import cost_of
from agentrt.core.usage import Usage
from agentrt.core.verdicts import StopCause
from agentrt.history.conversation import new_id
from agentrt.history.estimate import prompt_tokens
from agentrt.stores.database import key_of
from agentrt.stores.keeper import Keeper

Period: TypeAlias = Literal["hour", "day", "month", "total"] | float
"""How often a budget starts again: each hour, day or month in UTC, never, or after this many seconds."""
Per: TypeAlias = Literal["tenant", "user"]
"""Who has a count of their own: each tenant, or each user of each tenant."""

_CALENDAR = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "month": "%Y-%m", "total": ""}
_TOKENS = Unit(
    StopCause.OUTPUT_TOKEN_BUDGET,
    lambda claim, more_input, output: claim.input_tokens + more_input + output,
    lambda spend: spend.usage.input_tokens + spend.usage.output_tokens,
)
_WAIT_S = 0.03

_READ = "SELECT spent, reserved FROM agentrt_budgets WHERE key = :key"
# A reservation whose process has died counts as its estimated input, even before anyone has made it lapse.
_CHARGED = """SELECT spent + (SELECT CAST(COALESCE(SUM(input), 0) AS BIGINT) FROM agentrt_reservations
    WHERE budget = :key AND amount > 0 AND expires < {now}) FROM agentrt_budgets WHERE key = :key"""
_RESERVE = (
    """INSERT INTO agentrt_budgets VALUES (:key, 0, :amount)
        ON CONFLICT (key) DO UPDATE SET reserved = agentrt_budgets.reserved + :amount
        WHERE agentrt_budgets.spent + agentrt_budgets.reserved <= :used
            AND NOT EXISTS (SELECT 1 FROM agentrt_reservations WHERE id = :id) RETURNING 1""",
    "INSERT INTO agentrt_reservations SELECT :id, :key, :amount, {now} + :lease_s, :input WHERE {guarded}",
)
_SETTLE = (
    "DELETE FROM agentrt_reservations WHERE id = :id AND amount = :amount RETURNING 1",
    "UPDATE agentrt_budgets SET reserved = reserved - :amount, spent = spent + :cost WHERE key = :key AND {guarded}",
)
_EXPIRED = "SELECT id, amount, input FROM agentrt_reservations WHERE budget = :key AND amount > 0 AND expires < {now}"
# An expired reservation is charged its estimated input. Its row stays with an amount of 0, so that a process which
# was only frozen can still correct the charge.
_LAPSE = (
    "UPDATE agentrt_reservations SET amount = 0 WHERE id = :id AND amount = :amount AND expires < {now} RETURNING 1",
    "UPDATE agentrt_budgets SET reserved = reserved - :amount, spent = spent + :input WHERE key = :key AND {guarded}",
)


_Payer: TypeAlias = tuple[str | None, ...]
"""Whose count it is: a tenant, or a tenant and a user."""


class _Reservation(NamedTuple):
    key: str
    id: str
    amount: int
    input: int
    """What is charged if the process dies before it settles."""


class TenantBudget(SharedMeter):
    """A meter that caps what each tenant or user spends in a period, across processes. `Store.budget` makes one.

    ```python
    async with SQLiteStore("agents.db") as store:
        daily = store.budget(tokens=100_000, period="day")
        await Agent(model, meters=[daily]).run("Hi", tenant="acme")
        print(await daily.spent("acme"))
    ```

    A run that reaches the cap stops with `COST_BUDGET`, or `OUTPUT_TOKEN_BUDGET` for a cap in tokens. An attempt that
    only others' reservations block waits for them, so set `max_tokens` to let more run at once. Runs with no tenant
    share one count, and so do a tenant's runs with no user.
    """

    def __init__(self, keeper: Keeper, usd: Any, tokens: Any, period: Period, per: Per, name: str) -> None:
        if (usd is None) == (tokens is None):
            raise ConfigError("a tenant budget takes either usd= or tokens=")
        if tokens is None:
            cap = usd
            self._keyword = "usd"
            self._unit = DOLLARS
            self._scale = 10**9
        else:
            cap = tokens
            self._keyword = "tokens"
            self._unit = _TOKENS
            self._scale = 1
        if not callable(cap):
            checked(self._keyword, number(0), cap)
        if not isinstance(period, str) or period not in _CALENDAR:
            checked('period, unless it is "hour", "day", "month" or "total",', positive, period)
        self._keeper = keeper
        self._database = keeper.database
        self._period = period
        self._is_per_user = checked("per", one_of("tenant", "user"), per) == "user"
        if self._is_per_user and callable(cap):
            try:
                inspect.signature(cap).bind(None, None)
            except TypeError:
                raise ConfigError(f'with per="user", a function for {self._keyword}= takes (tenant, user)') from None
        self._name = name
        self._open: dict[Claim, _Reservation] = {}
        self._expired_since: dict[str, dict[str, float]] = {}
        """By a count's key and a reservation's id, when this process first saw that reservation expired."""
        self._caps: tuple[Any, ...] = (cap,)
        self.count = key_of(None, name, self._keyword, self._period_name, per, self._database.address)
        """Names what is counted. It is equal for budgets with one database, name, unit, period and `per`."""
        self._queues = weakref.WeakValueDictionary[_Payer, asyncio.Lock]()

    async def spent(self, tenant: str | None = None, *, user: str | EllipsisType | None = ...) -> float:
        """What the tenant or, in a budget per user, its `user` has been charged this period, in its unit."""
        if isinstance(user, EllipsisType):
            if self._is_per_user:
                raise ConfigError("this budget counts for each user: pass user=, or user=None for runs that had none")
            user = None
        if user is not None and not self._is_per_user:
            raise ConfigError('this budget counts for each tenant; one with per="user" counts for each user')
        key = self._key(self._payer(checked("tenant", optional(text), tenant), checked("user", optional(text), user)))
        rows = await self._database.read(_CHARGED, {"key": key})
        charged: int = rows[0][0] if rows else 0
        return charged / self._scale

    def joined(self, other: Self) -> Self:
        """One meter under the lower of the two caps."""
        both = copy.copy(self)
        both._caps = (*self._caps, *other._caps)
        return both

    async def reserve(self, claim: Claim) -> None:
        """Hold the most that the attempt could use, lowering its `max_tokens` to fit. Stops the run at the cap."""
        owner = claim.payer or claim.ctx
        payer = self._payer(owner.tenant, owner.user)
        total = min([await self._total(cap, payer) for cap in self._caps])
        async with self._queues.setdefault(payer, asyncio.Lock()):  # One claim in each process asks the store.
            # It polls, since other processes cannot wake it.
            while not await self._try(claim, self._key(payer), total):  # noqa: ASYNC110
                await asyncio.sleep(random.uniform(0, 2 * _WAIT_S))

    async def settle(self, claim: Claim, spend: Spend | None) -> None:
        """Free the claim's reservation, and charge the tenant for `spend`, or nothing if that is `None`."""
        reservation = self._open.pop(claim)
        cost = 0 if spend is None else self._as_stored(self._unit.used(spend))
        await self._settle(reservation, cost)

    def _payer(self, tenant: str | None, user: str | None) -> _Payer:
        return (tenant, user) if self._is_per_user else (tenant,)

    async def _total(self, cap: Any, payer: _Payer) -> float:
        amount = await awaited(cap(*payer)) if callable(cap) else cap
        total: float = checked(f"{self._keyword} for the tenant {payer[0]!r}", number(0), amount)
        return total

    async def _try(self, claim: Claim, key: str, total: float) -> bool:
        """Reserve for the claim. False if it must try again, since others hold the rest or got in first."""
        spent, reserved = await self._read(key)
        max_tokens = claim.max_tokens
        limited_by = claim.limited_by
        implicit_cap = claim.implicit_cap
        most_searches = claim.most_searches
        amount = fit(claim, self._unit, total, spent / self._scale, reserved / self._scale, claim.ctx)
        if amount is None:
            await self._lapse_expired(key)
            return False
        estimated_input = min(amount, self._input(claim))
        reservation = _Reservation(key, new_id(), self._as_stored(amount), self._as_stored(estimated_input))
        parameters = {**reservation._asdict(), "used": spent + reserved, "lease_s": self._keeper.lease_s}
        try:
            taken = await self._database.write(_RESERVE, parameters)
        except asyncio.CancelledError:
            with suppress(StoreError):
                await self._settle(reservation, 0)
            raise
        if taken:
            self._open[claim] = reservation
            self._keeper.leases.reservations.add(reservation.id)
            return True
        # Undo what `fit` did to the claim, since the next try may find a different amount left.
        claim.max_tokens = max_tokens
        claim.limited_by = limited_by
        claim.implicit_cap = implicit_cap
        claim.most_searches = most_searches
        return False

    async def _lapse_expired(self, key: str) -> None:
        """Free the reservations of processes that have died.

        After an outage every reservation looks expired, so its owner first gets half a lease to renew it.
        """
        rows = await self._database.read(_EXPIRED, {"key": key})
        now = time.monotonic()
        seen_before = self._expired_since.pop(key, {})
        since = {name: seen_before.get(name, now) for name, *_ in rows}
        for name, held, estimate in rows:
            if now - since[name] < self._keeper.lease_s / 2 or name in self._keeper.leases.reservations:
                self._expired_since[key] = since
            else:
                await self._database.write(_LAPSE, {"key": key, "id": name, "amount": held, "input": estimate})

    async def _settle(self, reservation: _Reservation, cost: int) -> None:
        self._keeper.leases.reservations.discard(reservation.id)
        row = {"key": reservation.key, "id": reservation.id}
        if not await self._database.write(_SETTLE, {**row, "amount": reservation.amount, "cost": cost}):
            # It has lapsed, and its estimated input was charged then.
            await self._database.write(_SETTLE, {**row, "amount": 0, "cost": cost - reservation.input})

    def _input(self, claim: Claim) -> float:
        """The claim's estimated input, in this budget's unit."""
        usage = Usage(input_tokens=prompt_tokens(claim.request, claim.ctx.transcript))
        if self._unit is DOLLARS:
            return cost_of(claim.request.model.prices, usage) or 0
        return usage.input_tokens

    async def _read(self, key: str) -> tuple[int, int]:
        """What is spent and what is reserved, as stored."""
        rows = await self._database.read(_READ, {"key": key})
        return (rows[0][0], rows[0][1]) if rows else (0, 0)

    def _as_stored(self, amount: float) -> int:
        """Dollars or tokens as the integer that is stored. It is rounded up, once float noise is removed."""
        return math.ceil(round(amount * self._scale, 3))

    def _key(self, payer: _Payer) -> str:
        """The key of the payer's count for the current period. It is a hash, so erasure need not touch it."""
        tenant, *user = payer
        now: str | int
        if isinstance(self._period, str):
            now = time.strftime(_CALENDAR[self._period], time.gmtime())
        else:
            now = int(time.time() // self._period)
        return key_of(tenant, self._name, self._keyword, self._period_name, now, *user)

    @property
    def _period_name(self) -> str | float:
        return self._period if isinstance(self._period, str) else float(self._period)
