"""What `read_only=True` does. It refuses every write, so it must read a store of format 1 without migrating it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from agentrt.core.errors import StoreError
from agentrt.stores.database import Access, Database, Parameters, Row

# What each changed table would hold after the migration, as far as readers ask.
_AS_MIGRATED = {
    "conversations": """SELECT *, 'null' AS user_id, 'null' AS title, '{{}}' AS metadata, 0 AS touches
        FROM agentrt_conversations""",
    "reservations": "SELECT *, 0 AS input FROM agentrt_reservations",
    "inbox": """SELECT '' AS message_id, '' AS conversation, '' AS message_key, '' AS when_busy, 0 AS at, 0 AS sent,
        '' AS state, '' AS data, '' AS run_id WHERE FALSE""",
    "checkpoints": "SELECT '' AS conversation, 0 AS position, '' AS data WHERE FALSE",
    "memory": "SELECT '' AS tenant, '' AS user_id, '' AS id, '' AS data, 0 AS kept WHERE FALSE",
}
_CHANGED_TABLE = re.compile(f"agentrt_({'|'.join(_AS_MIGRATED)})")
_STAND_INS = ", ".join(f"migrated_{name} AS ({query})" for name, query in _AS_MIGRATED.items())


class ReadOnly:
    """A read-only database. If its store is of format 1, queries see the tables as the migration would leave them."""

    def __init__(self, database: Database) -> None:
        self.address = database.address
        self.close = database.close
        self.scrub = database.scrub
        self.check_usable = database.check_usable
        self.urgent = self
        self._database = database
        self._is_format_1 = False

    async def open(self, access: Access) -> None:
        await self._database.open(access)
        [(version,)] = await self._database.read("SELECT version FROM agentrt_format", {})
        self._is_format_1 = version == 1

    async def read(self, statement: str, parameters: Parameters) -> Sequence[Row]:
        if self._is_format_1:
            renamed = _CHANGED_TABLE.sub(r"migrated_\1", statement)
            statement = f"WITH {_STAND_INS} {renamed}"
        return await self._database.read(statement, parameters)

    async def write(self, statements: tuple[str, ...], parameters: Parameters) -> Sequence[Row]:
        raise StoreError("the store was opened with read_only=True, so nothing can be written")
