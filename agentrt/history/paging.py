"""A page of `messages()`, from as few entries as it takes, wherever they are kept."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from agentrt.core.entries import Entry, Fork, Rewind, RunEnd, RunStart
from agentrt.core.errors import ConfigError
from agentrt.core.fields import checked, flag, integer, optional, text
from agentrt.core.messages import Response
from agentrt.history.chat import Activity, ChatItem, ChatMessage, chat_message
from agentrt.history.transcript import Transcript

_BOUNDARIES = (RunStart, RunEnd, Fork)
"""The entries that change which run is under way."""
_ENTRIES_PER_ITEM = 4  # A first guess. Each further stretch is twice as long.
_FIRST_LOOK_BACK = 16  # Entries.
_ID = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,9}))?")


class EntrySource(Protocol):
    """A conversation's entries, as they were at one moment."""

    @property
    def count(self) -> int:
        """How many there are."""

    async def between(self, start: int, stop: int) -> Sequence[Entry]:
        """Those from position `start` up to `stop`."""

    async def last_boundary(self, stop: int) -> Entry | None:
        """The newest start, end or fork before position `stop`."""

    async def withdrawn(self, start: int) -> list[range]:
        """The positions that each `Rewind` at or after `start` withdraws, its own included."""


class _Landmarks:
    """Where the boundaries and rewinds are, so that a page need not search the other entries for them."""

    def __init__(self) -> None:
        self._count = 0
        self.boundaries: list[int] = []
        self.withdrawn: list[range] = []

    def add(self, entry: Entry) -> None:
        if isinstance(entry, _BOUNDARIES):
            self.boundaries.append(self._count)
        elif isinstance(entry, Rewind):
            self.withdrawn.append(range(entry.position, self._count + 1))
        self._count += 1


class InMemory:
    """The `EntrySource` of a conversation in memory."""

    def __init__(self, entries: Transcript) -> None:
        self._entries = entries
        self._landmarks = entries.fold(_Landmarks, whole=True)
        self.count = len(entries)

    async def between(self, start: int, stop: int) -> Sequence[Entry]:
        return self._entries[start:stop]

    async def last_boundary(self, stop: int) -> Entry | None:
        positions = self._landmarks.boundaries
        earlier = bisect_left(positions, stop)
        return self._entries[positions[earlier - 1]] if earlier else None

    async def withdrawn(self, start: int) -> list[range]:
        return [positions for positions in self._landmarks.withdrawn if start < positions.stop <= self.count]


class _Place(NamedTuple):
    """An item's id as numbers, which sort in the order of the items."""

    position: int
    part: int

    @classmethod
    def of(cls, item_id: str) -> _Place:
        match = _ID.fullmatch(item_id)
        if match is None:
            raise _unknown(item_id)
        return cls(int(match[1]), int(match[2] or 0))


class Paging:
    """The arguments of `messages()`, checked."""

    def __init__(self, limit: int | None, before: str | None, after: str | None, activity: bool) -> None:
        self._limit: int | None = checked("limit", optional(integer(1)), limit)
        self._activity: bool = checked("activity", flag, activity)
        self._ids = [checked("before", optional(text), before), checked("after", optional(text), after)]
        self._before = None if before is None else _Place.of(before)
        self._after = None if after is None else _Place.of(after)

    async def page_of(self, source: EntrySource) -> list[ChatItem]:
        """The items that were asked for, oldest first."""
        for item_id in self._ids:
            if item_id is not None:
                await _check_exists(source, item_id)
        start = 0 if self._after is None else self._after.position
        stop = source.count if self._before is None else self._before.position + 1
        if self._limit is None:
            return await self._items(source, start, stop)
        items: list[ChatItem] = []
        stretch = _ENTRIES_PER_ITEM * (self._limit + 1)
        while start < stop and len(items) < self._limit:
            if self._after is None:
                items[:0] = await self._items(source, max(start, stop - stretch), stop)
                stop -= stretch
            else:
                items += await self._items(source, start, min(stop, start + stretch))
                start += stretch
            stretch *= 2
        return items[-self._limit :] if self._after is None else items[: self._limit]

    async def _items(self, source: EntrySource, start: int, stop: int) -> list[ChatItem]:
        if start >= stop:
            return []
        run_id = _run_after(await source.last_boundary(start))
        activity = await _activity_at(source, start) if self._activity else None
        items: list[ChatItem] = []
        for position, entry in enumerate(await source.between(start, stop), start):
            if activity is not None:
                items += activity.items(position, entry, run_id)
            elif (message := chat_message(position, entry, run_id)) is not None:
                items.append(message)
            if isinstance(entry, _BOUNDARIES):
                run_id = _run_after(entry)
        gone: set[int] = set()
        for withdrawn in await source.withdrawn(start):
            gone.update(range(max(withdrawn.start, start), min(withdrawn.stop, stop)))
        if gone:
            items = [item for item in items if _Place.of(item.id).position not in gone]
        if self._before is not None:
            items = [item for item in items if _Place.of(item.id) < self._before]
        if self._after is not None:
            items = [item for item in items if _Place.of(item.id) > self._after]
        return items


async def message_at(source: EntrySource, position: int) -> ChatMessage | None:
    """The bubble for the entry at `position`, unless it has none or was withdrawn."""
    items = await Paging(None, None, None, activity=False)._items(source, position, min(position + 1, source.count))
    return next((item for item in items if isinstance(item, ChatMessage)), None)


def _run_after(boundary: Entry | None) -> str | None:
    return boundary.run_id if isinstance(boundary, RunStart) else None


async def back_to_replies(source: EntrySource, stop: int, *, replies: int) -> list[Entry]:
    """The entries before position `stop`, from far enough back to hold so many replies, if there are as many."""
    earlier: list[Entry] = []
    start = stop
    stretch = _FIRST_LOOK_BACK
    while start > 0 and sum(isinstance(entry, Response) for entry in earlier) < replies:
        earlier[:0] = await source.between(max(0, start - stretch), start)
        start -= stretch
        stretch *= 2
    return earlier


async def _activity_at(source: EntrySource, position: int) -> Activity:
    """An `Activity` that knows which calls are open before the entry at `position`."""
    activity = Activity()
    for entry in await back_to_replies(source, position, replies=2):
        activity.items(0, entry, None)
    return activity


async def _check_exists(source: EntrySource, item_id: str) -> None:
    position, part = _Place.of(item_id)
    if position >= source.count:
        raise _unknown(item_id)
    if any(position in withdrawn for withdrawn in await source.withdrawn(position)):
        raise ConfigError(f"the message with id {item_id!r} was withdrawn by a regenerate or an edit")
    activity = await _activity_at(source, position) if part else Activity()
    [entry] = await source.between(position, position + 1)
    if all(item.id != item_id for item in activity.items(position, entry, None)):
        raise _unknown(item_id)


def _unknown(item_id: str) -> ConfigError:
    return ConfigError(f"the conversation has no message with id {item_id[:80]!r}")
