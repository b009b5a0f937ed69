"""Reading a transcript from a store, and the statements that add to one.

A row holds the entries of one commit, a line each, under the position of the first. A long conversation also has a
checkpoint, under the position of the last row that it stands for. That row is its anchor: the checkpoint is used only
if the row is still the same.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import TypeVar

from attrs import evolve, frozen

from agentrt._util import log
from agentrt.core.compaction import Compacted
from agentrt.core.entries import Entry, Rewind
from agentrt.core.errors import ConfigError, StoreError
from agentrt.core.messages import Message
from agentrt.history.transcript import Transcript
from agentrt.stores.database import Database, Parameters, Row
from agentrt.stores.schema import HAS_REWIND
from agentrt.stores.writes import Write

T = TypeVar("T")

_LARGEST_INLINE_LOAD = 250_000  # Characters. More is decoded in a thread, so that other runs go on.
_LONGEST_ROW = 100  # Entries. A page reads whole rows, so a longer commit, such as a fork's, is split.
_SPARE_ENTRIES = 64  # A conversation of up to so many is read whole, and has no checkpoint.
_SHORTEST_TAIL = 24  # So many entries may always follow a checkpoint. A large prompt allows more:
_MESSAGES_PER_ENTRY = 16  # one more entry for so many messages,
_BYTES_PER_ENTRY = 2000  # and at least one entry for so many bytes.
_ENTRIES_PER_MESSAGE = 4  # A conversation that nothing is hidden from has fewer.

_OWN = "FROM agentrt_entries WHERE conversation = :key"
# The conversation may have been deleted since its user was checked, and its id taken by another user.
_SAME_USER = "(:user = '' OR EXISTS (SELECT 1 FROM agentrt_conversations WHERE key = :key AND user_id = :user))"
_ROW_OF_START = f"COALESCE((SELECT max(position) {_OWN} AND position <= :start), 0)"
_BETWEEN = f"""SELECT position, data {_OWN} AND {_SAME_USER}
    AND position >= {_ROW_OF_START} AND position < :stop ORDER BY position"""
_CHECKPOINT = "FROM agentrt_checkpoints WHERE conversation = :key AND position < :stop"
_RECENT = f"""SELECT -1 AS position, data {_CHECKPOINT} UNION ALL SELECT position, data {_OWN} AND {_SAME_USER}
    AND position >= COALESCE((SELECT position {_CHECKPOINT}), 0) AND position < :stop ORDER BY 1"""
_WITH_BOUNDARY = f"""SELECT position, data {_OWN} AND position >= :start AND position < :stop
    AND (data LIKE :run OR data LIKE :run_later OR data LIKE :fork) ORDER BY position DESC LIMIT 1"""
_BOUNDARY_PATTERNS = {"run": '{"type":"run_%', "run_later": '%\n{"type":"run_%', "fork": '%{"type":"fork"%'}
_BOUNDARY_LINES = ('{"type":"run_', '{"type":"fork"')
_REWIND_LINE = '{"type":"rewind"'
_WITH_REWIND = f"SELECT position, data {_OWN} AND position >= {_ROW_OF_START} AND position < :stop AND {HAS_REWIND}"

_ADD_ROW = "INSERT INTO agentrt_entries SELECT :key, :position, :data WHERE {guarded} ON CONFLICT DO NOTHING"
# Each item is a position of 18 digits and then the data. The empty query names the column in both databases.
_ADD_ROWS = """INSERT INTO agentrt_entries SELECT :key, CAST(substr(item, 1, 18) AS BIGINT), substr(item, 19)
    FROM (SELECT '' AS item WHERE FALSE UNION ALL SELECT * FROM {each:entry_rows} AS listed) AS items
    WHERE {guarded} ON CONFLICT DO NOTHING"""
_KEEP_CHECKPOINT = """INSERT INTO agentrt_checkpoints SELECT :key, :anchor_position, :checkpoint WHERE {guarded}
    ON CONFLICT (conversation) DO UPDATE SET position = excluded.position, data = excluded.data"""


@frozen(repr=False)
class StoredEntries:
    """The first `count` entries of the conversation whose id is `name`. It is a store's `EntrySource`."""

    database: Database
    key: str
    name: str
    count: int
    user: str
    """The `user_id` column that the conversation must still have, or an empty text for any."""

    async def whole(self) -> Transcript:
        """A transcript with every entry in memory."""
        return await _decoded(self._transcript, await self._rows(0, self.count))

    async def recent(self) -> Transcript:
        """A transcript that has left the entries before the checkpoint in the store, if there is one to use."""
        if self.count <= _SPARE_ENTRIES:
            return await self.whole()
        rows = await self.database.read(_RECENT, {"key": self.key, "user": self.user, "stop": self.count})
        if not rows or rows[0][0] >= 0:
            return await _decoded(self._transcript, rows)
        transcript = await _decoded(self._from_checkpoint, rows)
        return await self.whole() if transcript is None else transcript

    async def between(self, start: int, stop: int) -> Sequence[Entry]:
        """The entries from position `start` up to `stop`."""
        return await _decoded(lambda rows: self._entries(rows, start, stop), await self._rows(start, stop))

    async def last_boundary(self, stop: int) -> Entry | None:
        """The newest start, end or fork before position `stop`. The database skips the rows that hold none."""
        end = stop
        span = _LONGEST_ROW  # Without a lower bound, PostgreSQL may search every row before it sorts them.
        while end > 0:
            parameters: Parameters = {"key": self.key, "start": end - span, "stop": end, **_BOUNDARY_PATTERNS}
            rows = await self.database.read(_WITH_BOUNDARY, parameters)
            if not rows:
                end -= span
                span *= 8
                continue
            [(end, data)] = rows
            for line in reversed(data.split("\n")[: stop - end]):
                if line.startswith(_BOUNDARY_LINES):
                    return self._loaded([line])[0]
        return None

    async def withdrawn(self, start: int) -> list[range]:
        """The positions that each `Rewind` at or after `start` withdraws. An index has the rows that hold one."""
        parameters: Parameters = {"key": self.key, "start": start, "stop": self.count}
        ranges = []
        for first, data in await self.database.read(_WITH_REWIND, parameters):
            for position, line in enumerate(data.split("\n"), first):
                if line.startswith(_REWIND_LINE):
                    [entry] = self._loaded([line])
                    assert isinstance(entry, Rewind)
                    ranges.append(range(entry.position, position + 1))
        return ranges

    async def _rows(self, start: int, stop: int) -> Sequence[Row]:
        if start >= stop:
            return ()
        return await self.database.read(_BETWEEN, {"key": self.key, "user": self.user, "start": start, "stop": stop})

    def _transcript(self, rows: Sequence[Row]) -> Transcript:
        return Transcript(self._entries(rows, 0, self.count))

    def _from_checkpoint(self, rows: Sequence[Row]) -> Transcript | None:
        from agentrt.history.checkpoint import load_checkpoint

        if len(rows) < 2:
            return None
        (_, checkpoint), anchor_row, *later = rows
        position, data = anchor_row
        covered = position + data.count("\n") + 1
        anchor = _anchor(position, data)
        # The anchor identifies the earlier entries, even if the conversation is given a user before they are read.
        earlier = _Earlier(evolve(self, count=covered, user=""), anchor)
        transcript = load_checkpoint(checkpoint, anchor, covered, earlier)
        if transcript is not None:
            for entry in self._entries(later, covered, self.count):
                transcript._add(entry)
        return transcript

    def _entries(self, rows: Sequence[Row], start: int, stop: int) -> list[Entry]:
        first = rows[0][0] if rows else start
        lines = [line for _, data in rows for line in data.split("\n")]
        entries = self._loaded(lines[max(0, start - first) : stop - first])
        has_too_many = stop == self.count and first + len(lines) > stop
        if first > start or len(entries) != stop - start or has_too_many:
            raise self._lacking()
        return entries

    def _loaded(self, lines: Sequence[str]) -> list[Entry]:
        from agentrt.history.codec import load_entry

        try:
            return [load_entry(line) for line in lines]
        except ConfigError as error:
            raise StoreError(f"conversation {self.name!r} is damaged, and was left untouched: {error}") from None

    def _lacking(self) -> StoreError:
        return StoreError(f"conversation {self.name!r} is damaged or was just deleted: it lacks entries")


@frozen(repr=False)
class _Earlier:
    """The entries that a checkpoint stands for."""

    entries: StoredEntries
    anchor: str
    rows: Sequence[Row] = ()
    """Their rows, once those have been read."""

    async def read(self) -> Transcript | _Earlier:
        """Most code that may need the entries does not. So rows that are quick to decode wait for their first use."""
        rows = self.rows or self._checked(await self.entries._rows(0, self.entries.count))
        if _is_large(rows):
            return await asyncio.to_thread(self.entries._transcript, rows)
        return evolve(self, rows=rows)

    def read_blocking(self) -> Transcript:
        return self.entries._transcript(self.rows or self._checked(self._rows_blocking()))

    def _rows_blocking(self) -> Sequence[Row]:
        from agentrt.stores.blocking import read_rows

        entries = self.entries
        log.warn("history_read_blocked", entries=entries.count, hint="await ctx.transcript.load() first")
        return read_rows(entries.database.address, entries.key, entries.count)

    def _checked(self, rows: Sequence[Row]) -> Sequence[Row]:
        if not rows or _anchor(*rows[-1]) != self.anchor:  # The id may be another conversation's by now.
            raise self.entries._lacking()
        return rows


def add_entries(write: Write, transcript: Transcript, stored: int, *, releasing: bool) -> None:
    """Make a commit keep what follows the first `stored` entries. `releasing` says that it is its writer's last.

    The commit already has the parameters `key`, `position`, which is `stored`, and `entries`, the new count.
    """
    from agentrt.history.codec import dump_entry

    lines = [dump_entry(entry) for entry in transcript._since(stored)]
    if not lines:
        return
    starts = range(0, len(lines), _LONGEST_ROW)
    rows = [(stored + start, "\n".join(lines[start : start + _LONGEST_ROW])) for start in starts]
    if len(rows) == 1:
        write.add(_ADD_ROW, data=rows[0][1])
    else:
        write.add(_ADD_ROWS, entry_rows=json.dumps([f"{position:018}{data}" for position, data in rows]))
    if releasing and _needs_checkpoint(transcript):
        _add_checkpoint(write, transcript, *rows[-1])


def _needs_checkpoint(transcript: Transcript) -> bool:
    """Whether the tail, the entries after the checkpoint, costs its readers more than a new checkpoint would cost."""
    if len(transcript) <= _SPARE_ENTRIES:
        return False
    tail = transcript._since(transcript._checkpointed)
    if any(isinstance(entry, Compacted) for entry in tail):
        return True
    prompt = transcript.messages
    if len(tail) <= _SHORTEST_TAIL + len(prompt) // _MESSAGES_PER_ENTRY:
        return False
    if len(tail) > _SPARE_ENTRIES + _ENTRIES_PER_MESSAGE * len(prompt):  # Most of it is not in the prompt.
        return True
    return len(tail) * _BYTES_PER_ENTRY > sum(map(_bytes_in, prompt))


def _bytes_in(message: Message) -> int:
    return len(message.text) + sum(len(media.data or b"") for media in message.media)


def _add_checkpoint(write: Write, transcript: Transcript, position: int, data: str) -> None:
    from agentrt.history.checkpoint import dump_checkpoint

    checkpoint = dump_checkpoint(transcript, _anchor(position, data))
    if checkpoint is not None:
        write.add(_KEEP_CHECKPOINT, anchor_position=position, checkpoint=checkpoint)
        transcript._checkpointed = len(transcript)


def _anchor(position: int, data: str) -> str:
    return sha256(f"{position} {data}".encode()).hexdigest()[:32]


def _is_large(rows: Sequence[Row]) -> bool:
    return sum(len(data) for _, data in rows) > _LARGEST_INLINE_LOAD


async def _decoded(decode: Callable[[Sequence[Row]], T], rows: Sequence[Row]) -> T:
    if _is_large(rows):
        return await asyncio.to_thread(decode, rows)
    return decode(rows)
