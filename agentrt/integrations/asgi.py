"""A run's events as Server-Sent Events, for FastAPI, Starlette or any ASGI server."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing
from typing import TYPE_CHECKING, Any

import anyio

from agentrt import AgentError, ConfigError, ConversationBusy, RunHandle, StoreError
from agentrt.events import Event, to_json
from agentrt.integrations._shown import Show, checked, shown
from agentrt.integrations._wire import Disconnected, Message, Receive, Send, Wire, frame, until_disconnect
from agentrt.stores import EventsUnavailable

if TYPE_CHECKING:
    from agentrt.stores import DetachedRun

    _Response = object
else:
    try:  # FastAPI turns whatever is not an instance of this class into JSON.
        from starlette.responses import Response as _Response
    except ImportError:
        _Response = object

__all__ = ["SSEResponse", "Show", "status_of"]

_LOG = logging.getLogger("agentrt")
_STATUSES = {ConversationBusy: 409, ConfigError: 400, EventsUnavailable: 404, StoreError: 503}


def status_of(error: BaseException) -> int:
    """The HTTP status for an error that came before a stream began."""
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


class SSEResponse(_Response):
    """Streams a run as the JSON of its events.

    A handle that has not been entered runs as long as the client stays. A `DetachedRun` goes on without it.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        run: RunHandle[Any] | DetachedRun,
        *,
        after: int = 0,
        show: Iterable[Show] = (),
        keep_alive_s: float = 15,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if not (isinstance(run, RunHandle) or hasattr(run, "follow")):
            raise ConfigError("a response takes agent.stream(...), or `await agent.stream(...).detach()`")
        if not keep_alive_s > 0:
            raise ConfigError(f"keep_alive_s must be above 0, not {keep_alive_s}")
        self._run, self._after, self._show, self._keep_alive_s = run, after, checked(show), keep_alive_s
        # Starlette's `headers` and `set_cookie`, and FastAPI's background tasks, use these.
        self.raw_headers = [(k.lower().encode("latin-1"), v.encode("latin-1")) for k, v in (headers or {}).items()]
        self.status_code = 200
        self.background: Any = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        wire = Wire(send, self.raw_headers)
        last_id = dict(scope["headers"]).get(b"last-event-id", b"").decode("latin-1")
        jobs = self._respond(wire, last_id), wire.keep_alive(self._keep_alive_s), until_disconnect(receive)
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            # Shielded, so that the run has let go of its conversation when the response ends.
            with anyio.CancelScope(shield=True):
                outcomes = await asyncio.shield(asyncio.gather(*tasks, return_exceptions=True))
        for outcome in outcomes:
            if isinstance(outcome, Exception) and not isinstance(outcome, Disconnected):
                raise outcome
        if self.background is not None:
            await self.background()

    async def _respond(self, wire: Wire, last_id: str) -> None:
        try:
            if (source := self._source(last_id)) is not None:
                async with source as events:
                    async for event in events:
                        if (visible := shown(event, self._show)) is not None:
                            await wire.write(self._encode(visible))
                await wire.write(self._encode_end())
        except Disconnected:
            raise
        except Exception as error:
            if not wire.started and not isinstance(error, AgentError):
                raise  # The app's own error handling can still answer.
            name, message = type(error).__name__, str(error) if "errors" in self._show else None
            if _LOG.hasHandlers():
                _LOG.warning("event='stream_failed' error=%r", name)
            if not wire.started:
                await wire.refuse(status_of(error), {"error": name, "message": message})
                return
            await wire.write(self._encode_failure(name, message))
        await wire.end()

    def _source(self, last_id: str) -> AbstractAsyncContextManager[Any] | None:
        if isinstance(self._run, RunHandle):
            # A reconnect must not run the prompt a second time.
            return None if last_id else self._run
        after = self._position(last_id) if last_id else self._after
        return None if after is None else aclosing(self._run.follow(after=after))

    def _position(self, last_id: str) -> int | None:
        """The `seq` to go on after, or `None` if the client has everything."""
        if not (last_id.isascii() and last_id.isdigit() and len(last_id) <= 18):
            raise ConfigError("Last-Event-ID is not the id of an event")
        return int(last_id)

    def _encode(self, event: Event) -> str:
        return frame(to_json(event), event.seq if event.run_id == self._run.id else None)

    def _encode_end(self) -> str:
        return ""

    def _encode_failure(self, error: str, message: str | None) -> str:
        return frame(json.dumps({"type": "StreamFailed", "error": error, "message": message}))
