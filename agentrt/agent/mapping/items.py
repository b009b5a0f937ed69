"""A job's items, each with a key that no other has."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Mapping, Sequence, Set
from contextlib import aclosing, closing
from datetime import date
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from agentrt.core.errors import ConfigError

_KEYS_BETWEEN_PAUSES = 1000


class Keyed(NamedTuple):
    """One item."""

    key: Any
    name: str
    """The key as text, which is the same in every process."""
    item: Any


class Items:
    """What `Agent.map` was given as `items` and `key`."""

    def __init__(self, items: object, key: Callable[[Any], object] | str | None) -> None:
        if isinstance(items, str | bytes) or not isinstance(items, Iterable | AsyncIterable):
            raise ConfigError(f"items must be an iterable such as a list, not {type(items).__name__}")
        if not (key is None or isinstance(key, str) or callable(key)):
            raise ConfigError(f"key must be a function of an item, or the name of a field, not {type(key).__name__}")
        self._items = items
        if key is None and isinstance(items, set | frozenset):  # Its positions differ in each process.
            self._items = {item: item for item in items}
        self._key = partial(_field, key) if isinstance(key, str) else key

    async def read(self) -> AsyncGenerator[Keyed, None]:
        """Each item in turn. Raises `ConfigError` for a bad key: at once if the items are all there to be checked."""
        needs_check = self._key is not None or isinstance(self._items, Mapping)  # Positions cannot repeat.
        if needs_check and isinstance(self._items, Sequence | Set | Mapping):
            async for _ in self._checked():
                pass
            needs_check = False
        async with aclosing(self._checked() if needs_check else self._keyed()) as items:
            async for keyed in items:
                yield keyed

    async def _checked(self) -> AsyncGenerator[Keyed, None]:
        with closing(_SeenKeys()) as seen:
            position = 0
            async for keyed in self._keyed():
                seen.add(keyed, position)
                yield keyed
                position += 1
                if position % _KEYS_BETWEEN_PAUSES == 0:
                    await asyncio.sleep(0)

    async def _keyed(self) -> AsyncGenerator[Keyed, None]:
        position = 0
        async for default, item in self._with_default_keys():
            try:
                key = default if self._key is None else self._key(item)
            except Exception as error:
                raise ConfigError(f"item {position} has no key: key= raised {error!r}") from error
            yield Keyed(key, _name_of(key, position), item)
            position += 1

    async def _with_default_keys(self) -> AsyncGenerator[tuple[object, Any], None]:
        items = self._items
        if isinstance(items, AsyncIterable):
            position = 0
            async for item in items:
                yield position, item
                position += 1
        else:
            for pair in items.items() if isinstance(items, Mapping) else enumerate(items):
                yield pair


def _field(name: str, item: Any) -> object:
    """A field of a mapping or of a database's row, or else an attribute, as of a dataclass."""
    return item[name] if hasattr(item, "keys") else getattr(item, name)


def _name_of(key: object, position: int) -> str:
    """Other types are refused, since their text may hold an address in memory, which no later run would find again."""
    if isinstance(key, tuple):
        return repr([_name_of(part, position) for part in key])
    if isinstance(key, os.PathLike):
        return os.fsdecode(key)
    if isinstance(key, str | int | UUID | date):
        return str(key)
    raise ConfigError(
        f"the key of item {position} is {type(key).__name__}; "
        "a key is text, an integer, a path, a UUID, a date or a tuple of those"
    )


class _SeenKeys:
    """The keys so far. They are in a temporary database, which spills to disk, so that memory stays flat."""

    def __init__(self) -> None:
        import sqlite3

        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE seen (name BLOB PRIMARY KEY, position INTEGER) WITHOUT ROWID")

    def add(self, keyed: Keyed, position: int) -> None:
        name = keyed.name.encode(errors="surrogatepass")
        if not self._database.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (name, position)).rowcount:
            [(first,)] = self._database.execute("SELECT position FROM seen WHERE name = ?", (name,))
            raise ConfigError(f"items {first} and {position}, counted from 0, have the same key: {keyed.key!r:.200}")

    def close(self) -> None:
        self._database.close()
