"""A response cache in a store. Each reply names its conversation, tenant and user, so that it is erased with them."""

from __future__ import annotations

import base64
import time

from agentrt.context.cache import OwnedCache
from agentrt.history.conversation import Conversation
from agentrt.stores.conversation import StoredConversation
from agentrt.stores.database import Database, key_of, quoted
from agentrt.stores.rows import TOUCH

_DEFAULT_TTL_S = 30 * 86_400.0

_GET = "SELECT value FROM agentrt_cache WHERE key = :key AND expires > {now}"
_ROW = "INSERT INTO agentrt_cache SELECT :request, :value, {now} + :ttl_s, :key, :tenant, :user"
_REPLACE = """ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires = excluded.expires,
    conversation = excluded.conversation, tenant = excluded.tenant, user_id = excluded.user_id"""
_SET = (f"{_ROW} WHERE TRUE {_REPLACE} RETURNING 1",)
# A run whose conversation has just been erased must leave nothing behind.
_SET_IF_STORED = (TOUCH, f"{_ROW} WHERE {{guarded}} {_REPLACE}")
# A run whose conversation is kept elsewhere cannot tell whose an erasure was, so after any it keeps no more replies.
_ERASED = "SELECT 1 FROM agentrt_format WHERE last_erasure >= :began"
_SET_UNLESS_ERASED = (f"{_ROW} WHERE NOT EXISTS ({_ERASED}) {_REPLACE} RETURNING 1",)
_DROP = ("DELETE FROM agentrt_cache WHERE key = :request RETURNING 1",)


class StoredCache(OwnedCache):
    """The `ResponseCache` that `Store.cache` gives."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, key: str) -> bytes | None:
        """The value under `key`, or `None` if there is none or it has expired."""
        rows = await self._database.read(_GET, {"key": key})
        return base64.b64decode(rows[0][0]) if rows else None

    async def set(self, key: str, value: bytes, ttl_s: float | None = None) -> None:
        """Keep `value` for `ttl_s` seconds, or by default for 30 days. It has no owner, so any erasure drops it."""
        await self._database.write(_SET, {**_reply(key, value, ttl_s), "key": "", "tenant": "", "user": ""})

    async def set_for(self, conversation: Conversation, key: str, value: bytes, ttl_s: float | None) -> None:
        """As `set`, for a reply that goes when this conversation, its user or its tenant is erased."""
        owner = {
            "key": key_of(conversation.tenant, conversation.id),
            "tenant": quoted(conversation.tenant),
            "user": quoted(conversation.user),
        }
        row = {**_reply(key, value, ttl_s), **owner}
        if isinstance(conversation, StoredConversation) and conversation._database is self._database:
            await self._database.write(_SET_IF_STORED, row)
            return
        run = (await conversation._current()).run
        began = {"began": run.start.time or time.time()}  # An application may call this before any run.
        await self._database.write(_SET_UNLESS_ERASED, {**row, **began})
        if await self._database.read(_ERASED, began):  # An erasure may have looked for replies during that write.
            await self._database.write(_DROP, {"request": key})


def _reply(key: str, value: bytes, ttl_s: float | None) -> dict[str, str | float]:
    return {"request": key, "value": base64.b64encode(value).decode(), "ttl_s": float(ttl_s or _DEFAULT_TTL_S)}
