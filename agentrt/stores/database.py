"""The little that a store needs from a database. The SQL is shared, with `:name` parameters and three macros.

- `{now}`: the database's clock, in seconds, so that replicas need not agree on the time.
- `{guarded}`: in a write's later statements, the condition that its first one changed a row.
- `{each:name}`: the rows of a parameter that holds a JSON list of strings.

A write may be sent twice after a lost connection, so each one is safe to repeat.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, Protocol

Row = Sequence[Any]
Parameters = Mapping[str, str | int | float]


class Database(Protocol):
    @property
    def address(self) -> str:
        """The same for two objects on one database. It may hold a password, so it is never shown."""

    async def open(self) -> None:
        """Connect, and bring the schema up to date."""

    async def close(self) -> None: ...

    async def read(self, statement: str, parameters: Parameters) -> Sequence[Row]: ...

    async def write(self, statements: tuple[str, ...], parameters: Parameters) -> Sequence[Row]:
        """Commit atomically, and give the first statement's rows. The rest run only if it returns any."""


def quoted(text: str | None) -> str:
    """Any text, or `None`, in ASCII: databases refuse a NUL or a lone surrogate."""
    return json.dumps(text)


def key_of(tenant: str | None, *names: object) -> str:
    """Rows are found by keys that hold the tenant, so no query can reach another tenant's."""
    return sha256(json.dumps([tenant, *names]).encode()).hexdigest()[:32]
