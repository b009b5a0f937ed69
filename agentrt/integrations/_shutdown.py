"""Telling streams that the server is stopping. ASGI tells an app only once every response has ended."""

from __future__ import annotations

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from agentrt.integrations._wire import Message, Receive, Send

STOPPING = "agentrt.stopping"
"""The key, in a request's scope, of the `asyncio.Event` that is set when the server is told to stop."""


class ShutdownMiddleware:
    """Ends the streams that follow a run or a conversation, as soon as the server gets SIGINT or SIGTERM.

    ```python
    app.add_middleware(ShutdownMiddleware)
    ```

    Without it, such a stream keeps the server from leaving its lifespan, and a `Worker` there goes on taking work. The
    server's own signal handlers still run. It needs the lifespan, and a server in the main thread.
    """

    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self._app = app
        self._stopping: asyncio.Event | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        """Pass one ASGI call on to the app."""
        if scope["type"] != "lifespan":
            scope[STOPPING] = self._stopping
            await self._app(scope, receive, send)
            return
        stopping = asyncio.Event()
        self._stopping = stopping
        with _set_by(signal.SIGINT, stopping), _set_by(signal.SIGTERM, stopping):
            await self._app(scope, receive, send)


@contextmanager
def _set_by(number: signal.Signals, event: asyncio.Event) -> Iterator[None]:
    """Make a signal set the event, before it goes to the handler that it has. One with no handler is left alone."""
    earlier = signal.getsignal(number)
    if not callable(earlier) or threading.current_thread() is not threading.main_thread():
        yield
        return
    loop = asyncio.get_running_loop()

    def handle(received: int, frame: FrameType | None) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(event.set)
        earlier(received, frame)

    signal.signal(number, handle)
    try:
        yield
    finally:
        if signal.getsignal(number) is handle:
            signal.signal(number, earlier)
