"""An HTTP response whose body has yet to be read, whichever client got it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple


class Incoming(NamedTuple):
    """A response, once its headers have come."""

    status: int
    headers: Mapping[str, str]
    """The first value of each header, by its name in lower case."""
    next_chunk: Callable[[], Awaitable[bytes]]
    """Gives what has come of the body, decompressed, and nothing at its end."""
    close: Callable[[], Awaitable[None]]
    """Frees the connection. It is used again only if the body was read to its end."""

    async def start_of_body(self, most: int) -> bytes:
        """The body, or as much of it as shows that it has more than `most` bytes."""
        body = bytearray()
        while len(body) <= most and (chunk := await self.next_chunk()):
            body += chunk
        return bytes(body)
