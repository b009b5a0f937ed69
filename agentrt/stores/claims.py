"""Finding a conversation that needs a worker, and claiming it.

A claim only keeps other workers from preparing the same run, and counts the tries. The lease is what keeps two
processes from writing, so a claim that lapses too early does no harm.
"""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import NamedTuple

from agentrt.stores.database import Lane
from agentrt.stores.inbox import UNDELIVERED
from agentrt.stores.rows import INFO, UNTOUCHED, ConversationInfo

SUSPECT_AFTER = 2
"""After so many deaths, a conversation may be what kills its process."""

_NOW = "(SELECT {now})"  # As a subquery, the time is a constant that PostgreSQL can look up in an index.
_MUST_INTERRUPT = f"""EXISTS (SELECT 1 FROM agentrt_inbox
    WHERE conversation = key AND agentrt_inbox.state <> 'delivered' AND when_busy = 'interrupt' AND at <= {_NOW})"""
_FREE = f"lease_until <= {_NOW} AND claimed_until <= {_NOW}"
_INTERRUPTED = f"state = 'running' AND recover = 1 AND {_FREE}"
_DUE = f"is_ready = 1 AND {_FREE} AND (state = 'idle' OR (state = 'waiting' AND {_MUST_INTERRUPT}))"
_LOOK = f"""SELECT key, tenant, lease_until, tries, failures FROM agentrt_conversations
    WHERE key NOT IN {{each:busy}} AND (tries < {SUSPECT_AFTER} OR :takes_suspect = 1)"""
_FIND_INTERRUPTED = f"{_LOOK} AND {_INTERRUPTED} ORDER BY tries LIMIT 1"
# Tenants take turns: this is the oldest due conversation of the next tenant or, after the last, of the first.
_FIND_DUE = f"""SELECT * FROM ({_LOOK} AND {_DUE} AND tenant > :after ORDER BY tenant, due LIMIT 1) later
    UNION ALL SELECT * FROM ({_LOOK} AND {_DUE} AND tenant <= :after ORDER BY tenant, due LIMIT 1) earlier LIMIT 1"""
_CLAIM = f"""UPDATE agentrt_conversations SET claimed_until = {{now}} + :lease_s, tries = tries + 1
    WHERE key = :key AND tries = :tries AND failures = :failures
    AND (({_INTERRUPTED}) OR ({_DUE})) RETURNING {INFO}"""
_MUST_STOP = f"SELECT 1 FROM agentrt_conversations WHERE key = :key AND (must_stop = 1 OR {_MUST_INTERRUPT})"
_TAKE_STOP = "UPDATE agentrt_signals SET state = 'taken' WHERE conversation = :key AND data = 'null' RETURNING 1"
_CLAIMED = "WHERE key = :key AND tries > 0 AND lease_until <= {now}"
_GIVE_BACK = f"UPDATE agentrt_conversations SET claimed_until = 0, tries = tries - 1 {_CLAIMED}"
_PUT_OFF = f"""UPDATE agentrt_conversations
    SET claimed_until = {{now}} + :seconds, tries = tries - 1, failures = failures + 1 {_CLAIMED}"""
# If a message is sent meanwhile, `due` stays too early, which costs one needless claim.
_RESCHEDULE = f"""UPDATE agentrt_conversations SET due = (SELECT MIN(at) {UNDELIVERED}),
    is_ready = CASE WHEN (SELECT MIN(at) {UNDELIVERED}) <= {_NOW} THEN 1 ELSE 0 END WHERE key = :key AND {UNTOUCHED}"""
_HAS_COME = f"""SELECT key FROM agentrt_conversations
    WHERE is_ready = 0 AND due > 0 AND due <= {_NOW} ORDER BY due LIMIT 500"""
_MAKE_READY = "UPDATE agentrt_conversations SET is_ready = 1 WHERE key IN {each:keys}"


class Work(NamedTuple):
    """A conversation with an interrupted run or a due message, which is not claimed yet."""

    key: str
    """The conversation's key."""
    tenant: str
    """Its tenant, as it is stored."""
    lease_until: float
    """When its last writer's lease lapsed, or 0 if that writer let go."""
    tries: int
    """How many processes have taken its run, or its next message, and died."""
    failures: int
    """How often an error has kept that run from starting."""

    @property
    def is_suspect(self) -> bool:
        """Whether it may be what killed the processes that tried it."""
        return self.tries >= SUSPECT_AFTER


class Claims:
    """One worker's queries."""

    def __init__(self, database: Lane, lease_s: float) -> None:
        self._database = database
        self._lease_s = lease_s
        self._last_tenant = ""

    async def wake_due(self) -> None:
        """Let `find_due` see the conversations whose message for later has become due."""
        while rows := await self._database.read(_HAS_COME, {}):
            await self._database.write((_MAKE_READY,), {"keys": json.dumps([key for (key,) in rows])})

    async def find_interrupted(self, busy: Collection[str], *, takes_suspect: bool) -> Work | None:
        """An interrupted run, outside the conversations whose keys are in `busy`."""
        return await self._find(_FIND_INTERRUPTED, busy, takes_suspect)

    async def find_due(self, busy: Collection[str], *, takes_suspect: bool) -> Work | None:
        """The same for a due message, of the tenant whose turn it is."""
        work = await self._find(_FIND_DUE, busy, takes_suspect)
        if work is not None:
            self._last_tenant = work.tenant
        return work

    async def claim(self, work: Work) -> ConversationInfo | None:
        """Count a try, and keep other workers off. `None` if one got in first, or there is nothing to do any more."""
        rows = await self._database.write((_CLAIM,), {**work._asdict(), "lease_s": self._lease_s})
        return ConversationInfo.of(rows[0]) if rows else None

    async def take_stop(self, work: Work) -> bool:
        """Whether the interrupted run was told to stop. If so, whoever told it hears that it will."""
        if not await self._database.read(_MUST_STOP, {"key": work.key}):
            return False
        await self._database.write((_TAKE_STOP,), {"key": work.key})
        return True

    async def give_back(self, work: Work) -> None:
        """End a claim that came to nothing through no fault of the conversation's. The try does not count."""
        await self._database.write((_GIVE_BACK,), {"key": work.key})

    async def put_off(self, work: Work) -> None:
        """Count a failure, and keep every worker off for a time that doubles with each, up to eight leases."""
        seconds = self._lease_s / 8 * 2 ** min(work.failures, 6)
        await self._database.write((_PUT_OFF,), {"key": work.key, "seconds": seconds})

    async def reschedule(self, work: Work) -> None:
        """Note when the conversation's next message is due."""
        await self._database.write((_RESCHEDULE,), {"key": work.key})

    async def _find(self, query: str, busy: Collection[str], takes_suspect: bool) -> Work | None:
        parameters: dict[str, str | int] = {
            "busy": json.dumps([*busy]),
            "takes_suspect": int(takes_suspect),
            "after": self._last_tenant,
        }
        rows = await self._database.read(query, parameters)
        return Work(*rows[0]) if rows else None
