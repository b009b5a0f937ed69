"""How a detached run's events are kept."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from agentrt.core.events import Event, ModelCompleted, ModelStarted
from agentrt.stores.database import key_of
from agentrt.stores.writes import Write

EVENT_BATCH_S = 0.05
"""Seconds between two commits of a detached run's events."""

_ADD_EVENTS = """INSERT INTO agentrt_events SELECT :run, :last_seq, :key, :events, {now} + :retention_s
    WHERE {guarded} ON CONFLICT DO NOTHING"""


def add_events(write: Write, tenant: str | None, run_id: str, events: Sequence[Event], retention_s: float) -> None:
    """Make a commit keep these events of the run. It already has the parameter `key`, the conversation's."""
    from agentrt.history.codec import dump_event

    data = "\n".join(dump_event(_without_request(event)) for event in events)
    write.add(_ADD_EVENTS, run=key_of(tenant, run_id), last_seq=events[-1].seq, events=data, retention_s=retention_s)


def _without_request(event: Event) -> Event:
    """Each request repeats the history, so storing them would take quadratic space."""
    return evolve(event, request=None) if isinstance(event, ModelStarted | ModelCompleted) else event
