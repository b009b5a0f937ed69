"""The stored format. A released migration never changes; a new format is one more item here."""

from __future__ import annotations

from collections.abc import Sequence

from agentrt.core.errors import ConfigError, StoreError
from agentrt.stores.database import Access

HAS_REWIND = """data LIKE '%"type":"rewind"%'"""
"""The condition of an index of entries, so it is part of format 2. Only a query that repeats it can use that index."""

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
    (
        "ALTER TABLE agentrt_reservations ADD COLUMN input BIGINT NOT NULL DEFAULT 0",
        # Whose a conversation is.
        "ALTER TABLE agentrt_conversations ADD COLUMN user_id TEXT NOT NULL DEFAULT 'null'",
        "ALTER TABLE agentrt_conversations ADD COLUMN title TEXT NOT NULL DEFAULT 'null'",
        "ALTER TABLE agentrt_conversations ADD COLUMN metadata TEXT NOT NULL DEFAULT '{}'",
        "CREATE INDEX agentrt_conversations_user ON agentrt_conversations (tenant, user_id, id)",
        "DROP INDEX agentrt_conversations_unfinished",
        "CREATE INDEX agentrt_conversations_unfinished ON agentrt_conversations (tenant, id) WHERE state <> 'idle'",
        # What workers go by. No message of a conversation is due before its `due`. Until that time has come,
        # `is_ready` is 0, so that the search for work need not pass over messages for later.
        "ALTER TABLE agentrt_conversations ADD COLUMN touches BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE agentrt_conversations ADD COLUMN due DOUBLE PRECISION",
        "ALTER TABLE agentrt_conversations ADD COLUMN is_ready BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE agentrt_conversations ADD COLUMN claimed_until DOUBLE PRECISION NOT NULL DEFAULT 0",
        "ALTER TABLE agentrt_conversations ADD COLUMN tries BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE agentrt_conversations ADD COLUMN failures BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE agentrt_conversations ADD COLUMN must_stop BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE agentrt_conversations ADD COLUMN recover BIGINT NOT NULL DEFAULT 1",
        "CREATE INDEX agentrt_conversations_later ON agentrt_conversations (due) WHERE is_ready = 0 AND due > 0",
        "CREATE INDEX agentrt_conversations_ready ON agentrt_conversations (tenant, due) WHERE is_ready = 1",
        "CREATE INDEX agentrt_conversations_running ON agentrt_conversations (tries) WHERE state = 'running'",
        """CREATE TABLE agentrt_inbox (
            message_id TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, conversation TEXT NOT NULL,
            message_key TEXT NOT NULL, when_busy TEXT NOT NULL, at DOUBLE PRECISION NOT NULL,
            sent DOUBLE PRECISION NOT NULL, state TEXT NOT NULL, data TEXT NOT NULL, run_id TEXT NOT NULL)""",
        "CREATE INDEX agentrt_inbox_conversation ON agentrt_inbox (conversation)",
        "CREATE INDEX agentrt_inbox_waiting ON agentrt_inbox (conversation, at, sent) WHERE state <> 'delivered'",
        "CREATE INDEX agentrt_inbox_urgent ON agentrt_inbox (at) WHERE state <> 'delivered' AND when_busy <> 'queue'",
        """CREATE TABLE agentrt_decisions (
            conversation TEXT NOT NULL, id TEXT NOT NULL, data TEXT NOT NULL, PRIMARY KEY (conversation, id))""",
        """CREATE TABLE agentrt_checkpoints (
            conversation TEXT PRIMARY KEY, position BIGINT NOT NULL, data TEXT NOT NULL)""",
        f"CREATE INDEX agentrt_entries_rewinds ON agentrt_entries (conversation, position) WHERE {HAS_REWIND}",
        """CREATE TABLE agentrt_memory (
            tenant TEXT NOT NULL, user_id TEXT NOT NULL, slot BIGINT NOT NULL, id TEXT NOT NULL, data TEXT NOT NULL,
            kept DOUBLE PRECISION NOT NULL, PRIMARY KEY (tenant, user_id, slot), UNIQUE (tenant, user_id, id))""",
        # What erasure goes by.
        "ALTER TABLE agentrt_format ADD COLUMN last_erasure DOUBLE PRECISION NOT NULL DEFAULT 0",
        "ALTER TABLE agentrt_format ADD COLUMN last_unmarked_erasure DOUBLE PRECISION NOT NULL DEFAULT 0",
        "DELETE FROM agentrt_signals",
        "ALTER TABLE agentrt_signals ADD COLUMN conversation TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX agentrt_signals_conversation ON agentrt_signals (conversation)",
        "CREATE INDEX agentrt_signals_sent ON agentrt_signals (fence) WHERE state = 'sent'",
        "ALTER TABLE agentrt_cache ADD COLUMN conversation TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE agentrt_cache ADD COLUMN tenant TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE agentrt_cache ADD COLUMN user_id TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX agentrt_cache_conversation ON agentrt_cache (conversation)",
        "CREATE INDEX agentrt_cache_owner ON agentrt_cache (tenant, user_id)",
        # What sweeps go by.
        "CREATE INDEX agentrt_signals_expires ON agentrt_signals (expires)",
        "CREATE INDEX agentrt_reservations_settled ON agentrt_reservations (expires) WHERE amount = 0",
        # In format 1, a delete that raced an append could leave entries that belong to no conversation.
        """DELETE FROM agentrt_entries WHERE NOT EXISTS (
            SELECT 1 FROM agentrt_conversations WHERE key = conversation AND position < entries)""",
    ),
]
"""The statements that lead to each format. A store of format N has had the first N items."""
_NEW_TABLES = (
    ("format", "conversations", "entries", "events", "signals", "budgets", "reservations", "cache"),
    ("inbox", "decisions", "checkpoints", "memory"),
)
TABLES = {f"agentrt_{name}" for names in _NEW_TABLES for name in names}
"""The tables of the newest format."""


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
    missing = {f"agentrt_{name}" for names in _NEW_TABLES[:version] for name in names} - tables
    if missing:
        raise StoreError(f"{where} is damaged: it lacks {', '.join(sorted(missing))}. It was left untouched.")
    return version
