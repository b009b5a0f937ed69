"""One ASGI response of Server-Sent Events. The status goes out with the first bytes, so until then it can change."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]

_STREAM_HEADERS = {
    b"content-type": b"text/event-stream; charset=utf-8",
    b"cache-control": b"no-store, no-transform",
    b"x-accel-buffering": b"no",  # Or nginx holds the events back.
}


class Disconnected(Exception):
    """The server says that the client has gone."""


def frame(data: str, event_id: object = None) -> str:
    return f"data: {data}\n\n" if event_id is None else f"id: {event_id}\ndata: {data}\n\n"


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class Wire:
    def __init__(self, send: Send, headers: list[tuple[bytes, bytes]]) -> None:
        self._send, self._headers = send, headers
        self._lock = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._last_write = self._loop.time()
        self.started = self._ended = False

    async def write(self, text: str) -> None:
        if not text:
            return
        async with self._lock:
            if not self.started:
                await self._start(200, _STREAM_HEADERS)
            if not self._ended:
                await self._put({"type": "http.response.body", "body": text.encode(), "more_body": True})
            self._last_write = self._loop.time()

    async def keep_alive(self, interval_s: float) -> None:
        while True:
            last = self._last_write
            await asyncio.sleep(last + interval_s - self._loop.time())
            if self._last_write == last:
                await self.write(": keep-alive\n\n")

    async def end(self) -> None:
        """With nothing written the status is 204, which tells an `EventSource` to stop reconnecting."""
        async with self._lock:
            self._ended = True
            if not self.started:
                await self._start(204, {b"cache-control": b"no-store"})
            await self._put({"type": "http.response.body", "body": b""})

    async def refuse(self, status: int, body: object) -> None:
        """In place of a stream that has not started."""
        async with self._lock:
            self._ended = True
            await self._start(status, {b"content-type": b"application/json", b"cache-control": b"no-store"})
            await self._put({"type": "http.response.body", "body": json.dumps(body).encode()})

    async def _start(self, status: int, defaults: dict[bytes, bytes]) -> None:
        self.started, own = True, {name for name, _ in self._headers}
        headers = [*(header for header in defaults.items() if header[0] not in own), *self._headers]
        await self._put({"type": "http.response.start", "status": status, "headers": headers})

    async def _put(self, message: Message) -> None:
        try:
            await self._send(message)
        except OSError as error:
            raise Disconnected from error
