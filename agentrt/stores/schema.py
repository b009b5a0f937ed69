"""The stored format. A released migration never changes; a new format is one more item here."""

from __future__ import annotations

from collections.abc import Sequence

from agentrt.core.errors import StoreError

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
TABLES = {
    f"agentrt_{name}"
    for name in ("format", "conversations", "entries", "events", "signals", "budgets", "reservations", "cache")
}


def upgrade(where: str, tables: set[str], versions: Sequence[object]) -> list[str]:
    """The statements that bring a store with these tables and this `agentrt_format` up to date."""
    version = versions[0] if len(versions) == 1 else None if tables & TABLES else 0
    if type(version) is not int or version < 0:
        raise StoreError(f"{where} is damaged: its format version is missing. It was left untouched.")
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{where} has format {version}, and this release reads up to {len(MIGRATIONS)}: upgrade agentrt. "
            "It was left untouched."
        )
    if version and (missing := TABLES - tables):
        raise StoreError(f"{where} is damaged: it lacks {', '.join(sorted(missing))}. It was left untouched.")
    if version < len(MIGRATIONS):
        steps = [statement for migration in MIGRATIONS[version:] for statement in migration]
        return [*steps, f"UPDATE agentrt_format SET version = {len(MIGRATIONS)}"]
    return []
