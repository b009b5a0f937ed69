"""Reading a transcript from a store, and the statements that add to one."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from agentrt.core.errors import ConfigError, StoreError
from agentrt.history.transcript import Transcript
from agentrt.stores.database import Lane, Row
from agentrt.stores.writes import Write

_ENTRIES = "SELECT data FROM agentrt_entries WHERE conversation = :key AND position < :count ORDER BY position"
_ADD_ENTRIES = "INSERT INTO agentrt_entries SELECT :key, :position, :data WHERE {guarded} ON CONFLICT DO NOTHING"
_LARGEST_INLINE_LOAD = 100_000  # Characters. More is decoded in a thread, so that other runs go on.


async def load_transcript(database: Lane, key: str, name: str, count: int) -> Transcript:
    """The first `count` entries of the conversation whose id is `name`."""
    rows: Sequence[Row] = ()
    if count:
        rows = await database.read(_ENTRIES, {"key": key, "count": count})
    if sum(len(data) for (data,) in rows) > _LARGEST_INLINE_LOAD:
        return await asyncio.to_thread(_decode, rows, name, count)
    return _decode(rows, name, count)


def add_entries(write: Write, transcript: Transcript, stored: int, *, releasing: bool) -> None:
    """Make a commit keep what follows the first `stored` entries. `releasing` says that it is its writer's last.

    The commit already has the parameters `key`, `position`, which is `stored`, and `entries`, the new count.
    """
    from agentrt.history.codec import dump_entry

    if new := transcript[stored:]:
        write.add(_ADD_ENTRIES, data="\n".join(map(dump_entry, new)))


def _decode(rows: Sequence[Row], name: str, count: int) -> Transcript:
    from agentrt.history.codec import load_entry

    try:
        transcript = Transcript(load_entry(line) for (data,) in rows for line in data.split("\n"))
    except ConfigError as error:
        raise StoreError(f"conversation {name!r} is damaged, and was left untouched: {error}") from None
    if len(transcript) != count:
        raise StoreError(f"conversation {name!r} is damaged or was just deleted: it lacks entries")
    return transcript
