"""How a detached run's events are kept.

A row is one batch, with a line for each event. Its `last_seq` column is the batch's position in the log: the `seq` of
the run's newest event, and in the low bits the number of the commit, since a batch may hold only sub-agents' events.
In format 1 the position is that `seq` alone, so those rows come first.

Deltas that follow one another share a line, which is a JSON list:

    [kind, seq, *fields that they share, time, piece, time, piece, ...]

`seq` is the first delta's, counted back from the batch's, and each time is in ticks since the one before. A sub-agent's
line starts with its `run_id` and `parent_run_id`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from attrs import evolve, fields

from agentrt._util.jsonio import dumps_exact
from agentrt.core.events import Event, ModelCompleted, ModelStarted, ReasoningDelta, TextDelta, ToolCallDelta
from agentrt.stores.database import key_of
from agentrt.stores.writes import Write

EVENT_BATCH_S = 0.05
"""Seconds between two commits of a detached run's events."""
LARGEST_SEQ = 2**30
"""No run gets this far, and its position fits a database's integer."""

_COMMIT_BITS = 32
_TICKS_PER_S = 2**22  # A float has no finer steps for any time since 2004, so nothing is rounded.
_DELTAS: tuple[Any, ...] = (TextDelta, ReasoningDelta, ToolCallDelta)
# After the four fields of every event, a delta has those that it shares with its neighbours, and last its piece.
_OWN_FIELDS = {kind: [field.name for field in fields(kind)[4:]] for kind in _DELTAS}

_ADD_EVENTS = """INSERT INTO agentrt_events SELECT :run, :log_position, :key, :events, {now} + :retention_s
    WHERE {guarded} ON CONFLICT DO NOTHING"""


def add_events(write: Write, tenant: str | None, run_id: str, events: Sequence[Event], retention_s: float) -> None:
    """Make a writer's commit keep these events. It already has the parameters `key`, `write` and `progress`."""
    seq = max((event.seq for event in events if event.run_id == run_id), default=None)
    if seq is None:
        seq, *_ = json.loads(write.parameters["progress"])
    write.add(
        _ADD_EVENTS,
        run=key_of(tenant, run_id),
        log_position=position_of(seq) + write.parameters["write"],
        events="\n".join(_lines(events, run_id, seq)),
        retention_s=retention_s,
    )


def position_of(seq: int) -> int:
    """The position just before the batch that holds the run's event `seq`, unless that batch is of format 1."""
    return seq << _COMMIT_BITS


def load_batch(data: str, run_id: str, position: int) -> list[Event]:
    """The events of one row of the run's log. Raises `ConfigError` if they cannot be read."""
    from agentrt.history.codec import load_event, reading

    events: list[Event] = []
    for line in data.split("\n"):
        if line.startswith("["):
            with reading("the deltas"):
                events += _unpacked(json.loads(line), run_id, position >> _COMMIT_BITS)
        else:
            events.append(load_event(line))
    return events


def _lines(events: Sequence[Event], run_id: str, batch_seq: int) -> Iterator[str]:
    from agentrt.history.codec import dump_event

    for shared, numbered in groupby(enumerate(events), lambda pair: _shared(*pair)):
        group = [event for _, event in numbered]
        if shared is None:
            yield from (dump_event(_without_request(event)) for event in group)
        else:
            yield dumps_exact(_packed(group, run_id, batch_seq))


def _shared(index: int, event: Event) -> tuple[object, ...] | None:
    """What is equal for deltas that can share a line, or `None` if the event needs a line of its own."""
    names = _OWN_FIELDS.get(type(event))
    if names is None or event.time * _TICKS_PER_S % 1:
        return None
    return type(event), event.run_id, event.seq - index, *(getattr(event, name) for name in names[:-1])


def _packed(deltas: Sequence[Event], run_id: str, batch_seq: int) -> list[object]:
    first = deltas[0]
    *shared, piece = _OWN_FIELDS[type(first)]
    line: list[object] = []
    if first.run_id != run_id:
        line += [first.run_id, 0 if first.parent_run_id == run_id else first.parent_run_id]
    line += [_DELTAS.index(type(first)), batch_seq - first.seq, *(getattr(first, name) for name in shared)]
    before = 0
    for delta in deltas:
        ticks = int(delta.time * _TICKS_PER_S)
        line += [ticks - before, getattr(delta, piece)]
        before = ticks
    return line


def _unpacked(line: list[Any], run_id: str, batch_seq: int) -> Iterator[Event]:
    parent_run_id = None
    if line and isinstance(line[0], str):
        child_run_id, parent_run_id, *line = line
        parent_run_id = parent_run_id or run_id
        run_id = child_run_id
    number, back, *rest = line
    if number not in range(len(_DELTAS)):
        raise ValueError("their kind is unknown")
    kind = _DELTAS[number]
    count = len(_OWN_FIELDS[kind]) - 1
    shared = rest[:count]
    steps = zip(rest[count::2], rest[count + 1 :: 2], strict=True)
    ticks = 0
    for seq, (step, piece) in enumerate(steps, batch_seq - back):
        ticks += step
        yield kind(run_id, parent_run_id, seq, ticks / _TICKS_PER_S, *shared, piece)


def _without_request(event: Event) -> Event:
    """Each request repeats the history, so storing them would take quadratic space."""
    return evolve(event, request=None) if isinstance(event, ModelStarted | ModelCompleted) else event
