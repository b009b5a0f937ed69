"""Removing what has expired."""

from __future__ import annotations

from agentrt.stores.database import Lane

_SWEEPS = (
    "DELETE FROM agentrt_events WHERE expires < {now}",
    "DELETE FROM agentrt_cache WHERE expires < {now}",
    "DELETE FROM agentrt_signals WHERE expires < {now}",
    "DELETE FROM agentrt_reservations WHERE amount = 0 AND expires < {now} - 86400",
)


async def sweep(database: Lane) -> None:
    """Delete expired events, cached replies, signals and reservations."""
    for statement in _SWEEPS:
        await database.write((statement,), {})
