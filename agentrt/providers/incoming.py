"""An HTTP response whose body has yet to be read, whichever client got it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Mapping
from typing import NamedTuple, cast

import httpx


class Incoming(NamedTuple):
    """A response, once its headers have come."""

    status: int
    headers: Mapping[str, str]
    """A name matches in any case."""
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


def from_httpx(response: httpx.Response) -> Incoming:
    """A response that was asked for with `stream=True`."""
    # Without compression, httpx's decoders would only add CPU, and generators that nobody closes.
    is_plain = "content-encoding" not in response.headers and not response.is_stream_consumed
    chunks = aiter(cast("AsyncIterable[bytes]", response.stream) if is_plain else response.aiter_bytes())

    async def next_chunk() -> bytes:
        async for chunk in chunks:
            if chunk:
                return chunk
        return b""

    async def close() -> None:
        if isinstance(chunks, AsyncGenerator):
            await chunks.aclose()
        await response.aclose()

    return Incoming(response.status_code, response.headers, next_chunk, close)
