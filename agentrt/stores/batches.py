"""Reading event logs: a page from each of many runs in one query, and the end of a log, which its followers share."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from agentrt.core.errors import ConfigError, StoreError
from agentrt.core.events import Event
from agentrt.stores.database import Lane, key_of
from agentrt.stores.event_log import load_batch
from agentrt.stores.finding import RunName

_PAGE = 32  # Batches.
_END = 2**63 - 1


def _pages(order: str, within: str) -> str:
    """The query for `:cursors`, each a log's key of 32 characters and then a position. `edge` ends a full page.

    The test of the key's length always holds. It makes PostgreSQL expect few cursors, and so use the index for each
    where it would otherwise scan every run's log.
    """
    return f"""SELECT * FROM (
        WITH wanted (item) AS {{each:cursors}},
        cursors AS (SELECT item, substr(item, 1, 32) AS log, CAST(substr(item, 33) AS BIGINT) AS start FROM wanted),
        pages AS MATERIALIZED (SELECT item, log, start, (
            SELECT last_seq FROM agentrt_events WHERE run = log AND last_seq > start AND expires > (SELECT {{now}})
            ORDER BY last_seq {order} LIMIT 1 OFFSET {_PAGE - 1}) AS edge FROM cursors WHERE length(log) = 32)
        SELECT item, last_seq, data, expires - {{now}} AS left_s FROM pages CROSS JOIN agentrt_events
        WHERE run = log AND {within}) found WHERE left_s > 0 ORDER BY last_seq"""


_OLDEST = _pages("ASC", f"last_seq > start AND last_seq <= COALESCE(edge, {_END})")
_NEWEST = _pages("DESC", "last_seq >= COALESCE(edge, start + 1)")


class Cursor(NamedTuple):
    """A place in a run's log."""

    run: RunName
    """Whose log it is."""
    position: int
    """That of the last batch which is not wanted."""


class Batch:
    """One row of a log. It is decoded once, when a follower first needs it."""

    def __init__(self, run_id: str, position: int, data: str, expires: float) -> None:
        self.position = position
        self.expires = expires
        """On the monotonic clock."""
        self._run_id = run_id
        self._data = data

    @cached_property
    def events(self) -> list[Event]:
        """Its events. Raises `StoreError` if they are damaged."""
        try:
            return load_batch(self._data, self._run_id, self.position)
        except ConfigError as error:
            raise StoreError(f"the events of run {self._run_id} are damaged: {error}") from None


async def read_pages(database: Lane, cursors: Sequence[Cursor], *, newest: bool = False) -> list[list[Batch]]:
    """For each cursor, the first page of the batches after it or, with `newest`, the last page."""
    items = {f"{key_of(*cursor.run)}{cursor.position}": cursor for cursor in cursors}
    pages: dict[Cursor, list[Batch]] = {cursor: [] for cursor in cursors}
    rows = await database.read(_NEWEST if newest else _OLDEST, {"cursors": json.dumps([*items])})
    now = time.monotonic()
    for item, position, data, left_s in rows:
        cursor = items[item]
        pages[cursor].append(Batch(cursor.run.run_id, position, data, now + left_s))
    return [pages[cursor] for cursor in cursors]


class Tail:
    """The newest page of one run's log. A follower that is further behind reads pages of its own."""

    def __init__(self, run: RunName) -> None:
        self.run = run
        self.followers = 0
        self.start = 0
        """It has every batch after this position."""
        self._batches: list[Batch] = []

    @property
    def end(self) -> Cursor:
        """Where the batches that it has not read begin."""
        return Cursor(self.run, self._batches[-1].position if self._batches else self.start)

    def extend(self, page: list[Batch]) -> None:
        """Take the newest page after `end`, and let the oldest batches go."""
        self._batches += page
        if len(self._batches) >= _PAGE:  # A full page may have left batches out, so its first is the new start.
            self.start = self._batches[-_PAGE].position
            del self._batches[: 1 - _PAGE]

    def after(self, position: int) -> list[Batch]:
        """Its batches after that position, unless they have expired."""
        now = time.monotonic()
        return [batch for batch in self._batches if batch.position > position and batch.expires > now]
