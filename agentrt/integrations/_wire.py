"""One ASGI response, of Server-Sent Events or JSON. The status can change until the first bytes go out."""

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
_LONGEST_WAIT_FOR_STATUS_S = 2


class Disconnected(Exception):
    """The server says that the client has gone."""


def frame(data: str, event_id: object = None) -> str:
    """One event on the wire. `data` must be a single line."""
    if event_id is None:
        return f"data: {data}\n\n"
    return f"id: {event_id}\ndata: {data}\n\n"


def json_frame(value: object, event_id: object = None) -> str:
    """One event whose data is `value`, as compact JSON in ASCII."""
    return frame(json.dumps(value, separators=(",", ":")), event_id)


async def until_disconnect(receive: Receive) -> None:
    """Return when the client has gone."""
    while (await receive())["type"] != "http.disconnect":
        pass


class Wire:
    """Writes the response. Each method raises `Disconnected` if the client has gone."""

    def __init__(self, send: Send, headers: list[tuple[bytes, bytes]]) -> None:
        self._send = send
        self._headers = headers
        self._lock = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._last_write = self._loop.time()
        self.started = False
        """Whether the status has been sent."""
        self._ended = False

    async def write(self, text: str) -> None:
        """Send `text`, after the status 200 if it is the first."""
        if not text:
            return
        async with self._lock:
            if not self.started:
                await self._start(200, _STREAM_HEADERS)
            if not self._ended:
                await self._put({"type": "http.response.body", "body": text.encode(), "more_body": True})
            self._last_write = self._loop.time()

    async def keep_alive(self, interval_s: float) -> None:
        """Send a comment after each `interval_s` of silence, until cancelled.

        The status does not wait that long, or a client that follows a queued message could take the server for dead.
        """
        await asyncio.sleep(min(interval_s, _LONGEST_WAIT_FOR_STATUS_S))
        if not self.started and not self._ended:
            await self.write(": keep-alive\n\n")
        while True:
            last = self._last_write
            await asyncio.sleep(last + interval_s - self._loop.time())
            if self._last_write == last:
                await self.write(": keep-alive\n\n")

    async def end(self) -> None:
        """End the response. With nothing written the status is 204, which stops an `EventSource` reconnecting."""
        async with self._lock:
            if self._ended:
                return
            self._ended = True
            if not self.started:
                await self._start(204, {b"cache-control": b"no-store"})
            await self._put({"type": "http.response.body", "body": b""})

    async def send_json(self, status: int, body: object) -> None:
        """Send a whole response with a JSON body, in place of a stream that has not started."""
        encoded = json.dumps(body).encode()  # If this fails, the status can still say so.
        await self.send_whole(status, encoded, {b"content-type": b"application/json"})

    async def send_whole(self, status: int, body: bytes, headers: dict[bytes, bytes]) -> None:
        """The same for any body."""
        async with self._lock:
            self._ended = True
            await self._start(status, {**headers, b"cache-control": b"no-store"})
            await self._put({"type": "http.response.body", "body": body})

    async def _start(self, status: int, defaults: dict[bytes, bytes]) -> None:
        self.started = True
        overridden = {name for name, _ in self._headers}
        headers = [(name, value) for name, value in defaults.items() if name not in overridden]
        headers += self._headers
        await self._put({"type": "http.response.start", "status": status, "headers": headers})

    async def _put(self, message: Message) -> None:
        try:
            await self._send(message)
        except OSError as error:
            raise Disconnected from error
