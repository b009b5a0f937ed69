"""Removing conversations with all that belongs to them. Each goes in one commit, so none is ever half there."""

from __future__ import annotations

import time

from agentrt.core.errors import ConfigError
from agentrt.stores.database import Database, Parameters, key_of, quoted
from agentrt.stores.inbox import UNDELIVERED
from agentrt.stores.owners import ANY_USER, AnyUser
from agentrt.stores.rows import UNCHANGED

_STEP = 500  # Rows in one commit, so that other writers get their turn.
_TABLES = ("entries", "checkpoints", "events", "inbox", "signals", "decisions", "cache")
_BELONGINGS = tuple(f"DELETE FROM agentrt_{table} WHERE conversation = :key AND {{guarded}}" for table in _TABLES)
_OF_TENANT = "tenant = :tenant"
_OF_USER = "tenant = :tenant AND user_id = :user"
_EXPIRED = "state = 'idle' AND updated <= :before"
_NOTE_TIME = "UPDATE agentrt_format SET last_erasure = :time WHERE last_erasure < :time"
_NOTE_UNMARKED = "UPDATE agentrt_format SET last_unmarked_erasure = :time WHERE last_unmarked_erasure < :time"
# When someone was last erased is a number under a hash with no name, as a budget's count is, so it shares their table.
_MARK = "INSERT INTO agentrt_budgets VALUES (:key, :time, 0) ON CONFLICT (key) DO UPDATE SET spent = :time"
_ERASED_SINCE = """SELECT 1 FROM agentrt_budgets WHERE key IN (:of_tenant, :of_user) AND spent >= :microseconds
    UNION ALL SELECT 1 FROM agentrt_format WHERE last_unmarked_erasure >= :time"""
_MICROSECONDS = 10**6


async def delete(database: Database, key: str, user: str | None) -> bool:
    """Remove the user's conversation, unless a writer holds it. False if it is still there."""
    if not await _remove(database, key, "user_id = :user AND lease_until <= {now}", {"user": quoted(user)}):
        if await database.read("SELECT 1 FROM agentrt_conversations WHERE key = :key", {"key": key}):
            return False
    await _drop_replies(database, "conversation = :key", {"key": key})
    await _finish(database)
    return True


async def erase(database: Database, tenant: str | None, user: str | AnyUser, *, has_memory: bool) -> int:
    """Remove the user's conversations, cached replies and notes. A live run loses its lease, and can write no more."""
    whose = _OF_TENANT
    parameters = {"tenant": quoted(tenant)}
    if user is not ANY_USER:
        whose = _OF_USER
        parameters["user"] = quoted(user)
    await _record_time(database, _mark_key(tenant, None if user is ANY_USER else user), has_memory=has_memory)
    removed = 0
    while rows := await database.read(f"SELECT key FROM agentrt_conversations WHERE {whose} LIMIT {_STEP}", parameters):
        for (key,) in rows:
            removed += await _remove(database, key, whose, parameters)
    await _drop_replies(database, whose, parameters)  # Those of conversations that were kept elsewhere.
    await _drop_notes(database, whose, parameters)  # Last, since a run can keep one until its conversation is gone.
    await _finish(database)
    return removed


async def _record_time(database: Database, mark_key: str, *, has_memory: bool) -> None:
    """A run whose conversation is kept elsewhere has no lease to lose, so it goes by the time of the erasure.

    The cache goes by the store's last erasure, whoever it was for, since a reply that is not kept is only a miss.
    Other users' notes must not be lost, so they go by a mark for the user or tenant. A store that shows no use of
    memory gets no mark, so that it has no row of theirs. Notes take such an erasure to be everyone's.
    """
    now = time.time()
    await database.write((_NOTE_TIME,), {"time": now})
    if has_memory or await database.read("SELECT 1 FROM agentrt_memory LIMIT 1", {}):
        await database.write((_MARK,), {"key": mark_key, "time": int(now * _MICROSECONDS)})
    else:
        await database.write((_NOTE_UNMARKED,), {"time": now})


async def was_erased_since(database: Database, tenant: str | None, user: str | None, when: float) -> bool:
    """Whether an erasure has begun since that time that was, or may have been, of the user or the whole tenant."""
    keys = {"of_tenant": _mark_key(tenant, None), "of_user": _mark_key(tenant, user)}
    parameters: Parameters = {**keys, "time": when, "microseconds": int(when * _MICROSECONDS)}
    return bool(await database.read(_ERASED_SINCE, parameters))


def _mark_key(tenant: str | None, user: str | None) -> str:
    return key_of(tenant, "erased", user)


async def check_has_no_tenant(database: Database, user: str) -> None:
    """Raise `ConfigError` if a tenant has a user with this id. A call that forgot `tenant=` would seem to work."""
    whose = "(tenant < 'null' OR tenant > 'null') AND user_id = :user"
    query = f"""SELECT 1 FROM agentrt_conversations WHERE {whose}
        UNION ALL SELECT 1 FROM agentrt_memory WHERE {whose} LIMIT 1"""
    if await database.read(query, {"user": quoted(user)}):
        raise ConfigError(
            f"user {user!r} has notes or conversations under a tenant: pass tenant=, or tenant=None for none"
        )


async def prune(database: Database, idle_s: float) -> int:
    """Remove the idle conversations that nobody has written to for so long, and that have no message waiting."""
    [(now,)] = await database.read("SELECT {now}", {})
    old = {"before": now - idle_s}
    page = f"SELECT key FROM agentrt_conversations WHERE key > :after AND {_EXPIRED} ORDER BY key LIMIT {_STEP}"
    removed = 0
    after = ""
    while rows := await database.read(page, {**old, "after": after}):
        for (key,) in rows:
            removed += await _remove(database, key, f"{_EXPIRED} AND NOT EXISTS (SELECT 1 {UNDELIVERED})", old)
        after = rows[-1][0]
    await _finish(database)
    return removed


async def _remove(database: Database, key: str, condition: str, parameters: Parameters) -> bool:
    """False if the conversation does not meet the condition, or was written to at the same moment."""
    row = f"DELETE FROM agentrt_conversations WHERE key = :key AND {condition} AND {UNCHANGED} RETURNING 1"
    return bool(await database.write((row, *_BELONGINGS), {**parameters, "key": key}))


async def _drop_replies(database: Database, condition: str, parameters: Parameters) -> None:
    some = f"SELECT key FROM agentrt_cache WHERE {condition} LIMIT {_STEP}"
    while await database.write((f"DELETE FROM agentrt_cache WHERE key IN ({some}) RETURNING 1",), parameters):
        pass


async def _drop_notes(database: Database, condition: str, parameters: Parameters) -> None:
    some = f"SELECT tenant, user_id, slot FROM agentrt_memory WHERE {condition} LIMIT {_STEP}"
    statement = f"DELETE FROM agentrt_memory WHERE (tenant, user_id, slot) IN ({some}) RETURNING 1"
    while await database.write((statement,), parameters):
        pass


async def _finish(database: Database) -> None:
    """A cached reply that has no owner may be of what was just removed, so all of those go too."""
    await _drop_replies(database, "conversation = ''", {})
    await database.scrub()
