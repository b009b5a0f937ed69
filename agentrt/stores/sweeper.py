"""Removing what has expired, in steps so short that other writers hardly wait."""

from __future__ import annotations

import asyncio
import time

from agentrt.stores.database import Lane

_STEP = 500  # Rows in one commit.
_SHORTEST_PAUSE_S = 0.01


def _step(table: str, key: str, condition: str = "TRUE", kept_s: int = 0) -> str:
    """The statement that deletes a table's oldest expired rows.

    The outer test spares a row that was renewed meanwhile. Its sum keeps the database from using the index for it.
    """
    oldest = f"""SELECT {key} FROM {table} WHERE {condition} AND expires < (SELECT {{now}} - {kept_s})
        ORDER BY expires LIMIT {_STEP}"""
    return f"DELETE FROM {table} WHERE ({key}) IN ({oldest}) AND expires + {kept_s} < {{now}} RETURNING 1"


_SWEEPS = (
    _step("agentrt_events", "run, last_seq"),
    _step("agentrt_cache", "key"),
    _step("agentrt_signals", "id"),
    _step("agentrt_reservations", "id", "amount = 0", kept_s=86_400),
)


async def sweep(database: Lane) -> None:
    """Delete expired events, cached replies, signals and reservations. Other writers get at least half of the time.

    If two replicas go for the same rows, one finds them gone and leaves that table to the other.
    """
    for statement in _SWEEPS:
        while True:
            began = time.monotonic()
            if len(await database.write((statement,), {})) < _STEP:
                break
            await asyncio.sleep(max(time.monotonic() - began, _SHORTEST_PAUSE_S))
