"""The stored format. A released migration never changes; a new format is one more item here."""

from __future__ import annotations

from collections.abc import Sequence

from agentrt.core.errors import ConfigError, StoreError
from agentrt.stores.database import Access

MIGRATIONS: list[tuple[str, ...]] = [
    (
        "CREATE TABLE agentrt_format (version BIGINT NOT NULL)",
        "INSERT INTO agentrt_format VALUES (0)",
        """CREATE TABLE agentrt_conversations (
            key TEXT PRIMARY KEY, tenant TEXT NOT NULL, id TEXT NOT NULL, state TEXT NOT NULL, run_id TEXT NOT NULL,
            entries BIGINT NOT NULL, progress TEXT NOT NULL, updated DOUBLE PRECISION NOT NULL,
            fence TEXT NOT NULL, writes BIGINT NOT NULL, lease_until DOUBLE PRECISION NOT NULL)""",
        "CREATE INDEX agentrt_conversations_tenant ON agentrt_conversations (tenant, id)",
        "CREATE INDEX agentrt_conversations_run ON agentrt_conversations (run_id)",
        "CREATE INDEX agentrt_conversations_unfinished ON agentrt_conversations (tenant) WHERE state <> 'idle'",
        """CREATE TABLE agentrt_entries (
            conversation TEXT NOT NULL, position BIGINT NOT NULL, data TEXT NOT NULL,
            PRIMARY KEY (conversation, position))""",
        """CREATE TABLE agentrt_events (
            run TEXT NOT NULL, last_seq BIGINT NOT NULL, conversation TEXT NOT NULL, data TEXT NOT NULL,
            expires DOUBLE PRECISION NOT NULL, PRIMARY KEY (run, last_seq))""",
        "CREATE INDEX agentrt_events_conversation ON agentrt_events (conversation)",
        "CREATE INDEX agentrt_events_expires ON agentrt_events (expires)",
        """CREATE TABLE agentrt_signals (
            id TEXT PRIMARY KEY, fence TEXT NOT NULL, data TEXT NOT NULL, state TEXT NOT NULL,
            expires DOUBLE PRECISION NOT NULL)""",
        """CREATE TABLE agentrt_budgets (key TEXT PRIMARY KEY, spent BIGINT NOT NULL, reserved BIGINT NOT NULL)""",
        """CREATE TABLE agentrt_reservations (
            id TEXT PRIMARY KEY, budget TEXT NOT NULL, amount BIGINT NOT NULL, expires DOUBLE PRECISION NOT NULL)""",
        "CREATE INDEX agentrt_reservations_budget ON agentrt_reservations (budget)",
        "CREATE TABLE agentrt_cache (key TEXT PRIMARY KEY, value TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL)",
        "CREATE INDEX agentrt_cache_expires ON agentrt_cache (expires)",
    ),
    ("ALTER TABLE agentrt_reservations ADD COLUMN input BIGINT NOT NULL DEFAULT 0",),
]
"""The statements that lead to each format. A store of format N has had the first N items."""
TABLES = {
    f"agentrt_{name}"
    for name in ("format", "conversations", "entries", "events", "signals", "budgets", "reservations", "cache")
}
"""The tables that a store of any format has."""


def upgrade(where: str, tables: set[str], versions: Sequence[object], access: Access) -> list[str]:
    """The statements to run on opening a database with these tables, and these rows in `agentrt_format`.

    Raises `StoreError` if the store is damaged or too new, and `ConfigError` if there is none and none may be created.
    `where` names the database in those errors.
    """
    version = _format_of(where, tables, versions)
    if version == 0 and access is not Access.CREATE:
        raise ConfigError(f"{where} holds no agentrt store")
    if version == len(MIGRATIONS) or access is Access.READ_ONLY:
        return []
    steps = [statement for migration in MIGRATIONS[version:] for statement in migration]
    return [*steps, f"UPDATE agentrt_format SET version = {len(MIGRATIONS)}"]


def _format_of(where: str, tables: set[str], versions: Sequence[object]) -> int:
    """The store's format, or 0 if the database holds no store."""
    version: object = None
    if len(versions) == 1:
        version = versions[0]
    elif not tables & TABLES:
        version = 0
    if type(version) is not int or version < 0:
        raise StoreError(f"{where} is damaged: its format version is missing. It was left untouched.")
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{where} has format {version}, and this release reads up to {len(MIGRATIONS)}: upgrade agentrt. "
            "It was left untouched."
        )
    missing = TABLES - tables
    if version > 0 and missing:
        raise StoreError(f"{where} is damaged: it lacks {', '.join(sorted(missing))}. It was left untouched.")
    return version
