"""A response cache in a store."""

from __future__ import annotations

import base64

from agentrt.stores.database import Database, Parameters

_DEFAULT_TTL_S = 30 * 86_400.0

_GET = "SELECT value FROM agentrt_cache WHERE key = :key AND expires > {now}"
_SET = """INSERT INTO agentrt_cache VALUES (:key, :value, {now} + :ttl_s)
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires = excluded.expires RETURNING 1"""


class StoredCache:
    """The `ResponseCache` that `Store.cache` gives."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, key: str) -> bytes | None:
        """The value under `key`, or `None` if there is none or it has expired."""
        rows = await self._database.read(_GET, {"key": key})
        return base64.b64decode(rows[0][0]) if rows else None

    async def set(self, key: str, value: bytes, ttl_s: float | None = None) -> None:
        """Keep `value` for `ttl_s` seconds, or by default for 30 days."""
        parameters: Parameters = {
            "key": key,
            "value": base64.b64encode(value).decode(),
            "ttl_s": float(ttl_s or _DEFAULT_TTL_S),
        }
        await self._database.write((_SET,), parameters)
