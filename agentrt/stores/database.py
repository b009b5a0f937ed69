"""The little that a store needs from a database. The SQL is shared, with `:name` parameters and three macros.

- `{now}`: the database's clock, in seconds, so that replicas need not agree on the time.
- `{guarded}`: in a write's later statements, the condition that its first one changed a row.
- `{each:name}`: the rows of a parameter that holds a JSON list of strings.

A write may be sent twice after a lost connection, so each one is safe to repeat.
"""

from __future__ import annotations

import asyncio
import enum
import json
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, Protocol

from agentrt.core.errors import StoreError

Row = Sequence[Any]
"""One row that a statement gave, by column position."""
Parameters = Mapping[str, str | int | float]
"""The values of a statement's `:name` parameters."""


class Access(enum.Enum):
    """What opening a store may do to its database."""

    CREATE = enum.auto()
    """Create the store if there is none, and migrate an older one."""
    EXISTING = enum.auto()
    """Migrate an older store, but create none."""
    READ_ONLY = enum.auto()
    """Neither create nor migrate."""


class Lane(Protocol):
    """A way to the database. A method that fails raises `StoreError`."""

    async def read(self, statement: str, parameters: Parameters) -> Sequence[Row]:
        """The rows of one query."""

    async def write(self, statements: tuple[str, ...], parameters: Parameters) -> Sequence[Row]:
        """Commit atomically, and give the first statement's rows. The rest run only if it returns any."""


class Database(Lane, Protocol):
    """The driver for one kind of database."""

    @property
    def urgent(self) -> Lane:
        """For renewing leases, cancelling and steering. Its statements never queue behind the ordinary ones."""

    @property
    def address(self) -> str:
        """The same for two objects on one database. It may hold a password, so it is never shown."""

    async def open(self, access: Access) -> None:
        """Connect, and run the statements that `schema.upgrade` gives in one transaction."""

    async def close(self) -> None:
        """Disconnect. It does nothing if the database is not open."""

    async def scrub(self) -> None:
        """Overwrite what deleted rows have left in the database's files, as far as a client can.

        Call it even if nothing was deleted, since repeating the deletion is how a failed scrub is made good.
        """

    def check_usable(self) -> None:
        """Raise `StoreError` unless the database is open, and on the running event loop. Every statement does this.

        Call it before touching a future, an event or a task that the store's own loop uses.
        """


def check_loop(opened_on: asyncio.AbstractEventLoop | None, store_class: str) -> None:
    """Raise `StoreError` unless this is the event loop that opened the store. `None` means that it is not open."""
    if opened_on is None:
        raise StoreError(f"the store is not open: use `async with {store_class}(...) as store`")
    if opened_on is not asyncio.get_running_loop():
        raise StoreError(
            "the store was opened on another event loop, and works only there: open a store in each thread, or hand "
            "the call to the store's loop with `asyncio.run_coroutine_threadsafe`"
        )


def quoted(text: str | None) -> str:
    """Any text, or `None`, in ASCII: databases refuse a NUL or a lone surrogate."""
    return json.dumps(text)


def escaped(text: str) -> str:
    """As `quoted`, for the columns of run and message ids, which have no quotation marks."""
    return quoted(text)[1:-1]


def key_of(tenant: str | None, *names: object) -> str:
    """The key of a row. It is a hash of the tenant and the names, so no query can reach another tenant's rows."""
    return sha256(json.dumps([tenant, *names]).encode()).hexdigest()[:32]
