"""A run's events as Server-Sent Events, for FastAPI, Starlette or any ASGI server."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import anyio

from agentrt import AgentError, ConfigError, ConversationBusy, RunHandle, StopCause, StoreError
from agentrt.events import Event, RunCompleted
from agentrt.integrations._shown import Screen, Show
from agentrt.integrations._wire import Disconnected, Message, Receive, Send, Wire, frame, until_disconnect
from agentrt.stores import EventsUnavailable, InboxFull, WrongUser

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
# A class comes before its base. `WrongUser` is a 404, as a run that does not exist is.
_STATUSES = {
    ConversationBusy: 409,
    InboxFull: 429,
    WrongUser: 404,
    ConfigError: 400,
    EventsUnavailable: 404,
    StoreError: 503,
}


def status_of(error: BaseException) -> int:
    """The HTTP status for an error that came before a stream began.

    It is 409 for `ConversationBusy`, 429 for `InboxFull`, 404 for `WrongUser` and `EventsUnavailable`, 400 for any
    other `ConfigError`, 503 for any other `StoreError`, and otherwise 500.
    """
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status
    return 500


@runtime_checkable
class _Followable(Protocol):
    """The part of a `DetachedRun` that tells it from a wrong argument."""

    def follow(self, after: int = 0) -> object: ...


class SSEResponse(_Response):
    """Streams a run as Server-Sent Events, each the JSON of one event. Return it from a route, or call it as an app.

    ```python
    @app.post("/chat")
    async def chat(text: str = Body(embed=True)) -> SSEResponse:
        return SSEResponse(agent.stream(text))
    ```

    An `AgentError` before the first byte becomes the status that `status_of` gives. After that, the stream ends with
    `RunCompleted`, `RunFailed` or `StreamFailed`. Only the stop causes `completed` and `no_output` are a success.

    Args:
        run: A handle that has not been entered, which runs as long as the client stays, or a `DetachedRun`, which
            goes on without it.
        after: Follow a detached run from after this `seq`. A `Last-Event-ID` header takes precedence.
        show: What else to send: payloads that the run captures, usage, cost, models or identity. See `Show`.
        keep_alive_s: After this much silence a comment is sent, so that proxies keep the connection.
        headers: Headers to add to the response.
    """

    media_type = "text/event-stream"
    """The content type, which FastAPI reads for its OpenAPI document."""

    def __init__(
        self,
        run: RunHandle[Any] | DetachedRun,
        *,
        after: int = 0,
        show: Iterable[Show] = (),
        keep_alive_s: float = 15,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(run, RunHandle | _Followable):
            raise ConfigError("a response takes agent.stream(...), or `await agent.stream(...).detach()`")
        if not keep_alive_s > 0:
            raise ConfigError(f"keep_alive_s must be above 0, not {keep_alive_s}")
        self._run = run
        self._after = after
        self._screen = Screen(show)
        self._keep_alive_s = keep_alive_s
        self.raw_headers = [
            (name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in (headers or {}).items()
        ]
        """The headers to add, encoded. Starlette's `headers` and `set_cookie` change this list."""
        self.status_code = 200
        """For frameworks that read it. The real status is chosen with the first byte, and this does not change it."""
        self.background: Any = None
        """An async function to call when the response has ended. FastAPI puts its background tasks here."""

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        """Answer one ASGI request, until the stream ends or the client leaves."""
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
                await self._stream(wire, source)
        except Disconnected:
            raise
        except Exception as error:
            if not wire.started and not isinstance(error, AgentError):
                raise  # The app's own error handling can still answer.
            name = type(error).__name__
            message = self._screen.error_text(name, str(error))
            if _LOG.hasHandlers():
                _LOG.warning("event='stream_failed' error=%r", name)
            if not wire.started:
                await wire.refuse(status_of(error), {"error": name, "message": message})
                return
            await wire.write(self._encode_failure(name, message))
        await wire.end()

    async def _stream(self, wire: Wire, source: AbstractAsyncContextManager[Any]) -> None:
        async with source as events:
            async for event in events:
                await self._send(wire, event)
            if isinstance(self._run, RunHandle) and self._run.earlier_ending is not None:
                await self._send(wire, self._run.earlier_ending)
        await wire.write(self._encode_end())

    async def _send(self, wire: Wire, event: Event) -> None:
        if (visible := self._screen.shown(event)) is not None:
            await wire.write(self._encode(visible))

    def _source(self, last_id: str) -> AbstractAsyncContextManager[Any] | None:
        """What gives the events to send, or `None` if there are none."""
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
        data = self._screen.to_json(event)
        if event.parent_run_id is not None:  # A sub-agent counts its own events.
            return frame(data)
        if type(event) is RunCompleted and event.stop_cause is StopCause.INTERRUPTED:
            return frame(data)  # It is not stored, so the resumed run may use its `seq` again.
        return frame(data, event.seq)

    def _encode_end(self) -> str:
        return ""

    def _encode_failure(self, error: str, message: str | None) -> str:
        return frame(json.dumps({"type": "StreamFailed", "error": error, "message": message}))
