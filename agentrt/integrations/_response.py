"""What every response shares: the ASGI call, errors as statuses, and the end when a client leaves or a server stops."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio

from agentrt import AgentError, ConfigError, ConversationBusy, StoreError
from agentrt._util import log
from agentrt.integrations._shown import Screen, Show
from agentrt.integrations._shutdown import STOPPING
from agentrt.integrations._wire import Disconnected, Message, Receive, Send, Wire, frame, until_disconnect
from agentrt.stores import EventsUnavailable, InboxFull, WrongUser

if TYPE_CHECKING:
    _Base = object
else:
    try:  # FastAPI turns whatever is not an instance of this class into JSON.
        from starlette.responses import Response as _Base
    except ImportError:
        _Base = object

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


def check_keep_alive(seconds: float) -> None:
    """Raise `ConfigError` unless this can be a `keep_alive_s`."""
    if not seconds > 0:
        raise ConfigError(f"keep_alive_s must be above 0, not {seconds}")


class BaseResponse(_Base):
    """An ASGI app for one request. A subclass writes the body in `_answer`. Only a stream has a `keep_alive_s`."""

    def __init__(self, *, show: Iterable[Show], keep_alive_s: float | None, headers: Mapping[str, str] | None) -> None:
        if keep_alive_s is not None:
            check_keep_alive(keep_alive_s)
        self._screen = Screen(show)
        self._keep_alive_s = keep_alive_s
        self._ends_at_shutdown = False
        """Whether it only follows something, so that its client can go on with another replica."""
        self.raw_headers = [
            (name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in (headers or {}).items()
        ]
        """The headers to add, encoded. Starlette's `headers` and `set_cookie` change this list."""
        self.status_code = 200
        """For frameworks that read it. The real status is chosen with the first byte, and this does not change it."""
        self.background: Any = None
        """An async function to call when the response has ended. FastAPI puts its background tasks here."""

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        """Answer one ASGI request, until the response ends or the client leaves."""
        wire = Wire(send, self.raw_headers)
        last_id = dict(scope["headers"]).get(b"last-event-id", b"").decode("latin-1")
        responding = asyncio.create_task(self._respond(wire, last_id))
        tasks = [responding, asyncio.create_task(until_disconnect(receive))]
        if self._keep_alive_s is not None:
            tasks.append(asyncio.create_task(wire.keep_alive(self._keep_alive_s)))
        stopping = scope.get(STOPPING) if self._ends_at_shutdown else None
        if stopping is not None:
            tasks.append(asyncio.create_task(stopping.wait()))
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
        if stopping is not None and stopping.is_set() and responding.cancelled():
            with suppress(Disconnected):
                # It ends as when its store closes. An error's status would keep an `EventSource` from reconnecting.
                await wire.write(self._encode_failure(StoreError.__name__, None))
                await wire.end()
        if self.background is not None:
            await self.background()

    async def _respond(self, wire: Wire, last_id: str) -> None:
        try:
            await self._answer(wire, last_id)
        except Disconnected:
            raise
        except Exception as error:
            if not wire.started and not isinstance(error, AgentError):
                raise  # The app's own error handling can still answer.
            name = type(error).__name__
            message = self._screen.error_text(name, str(error))
            log.warn("stream_failed", error)
            if not wire.started:
                await wire.send_json(status_of(error), {"error": name, "message": message})
                return
            await wire.write(self._encode_failure(name, message))
        await wire.end()

    async def _answer(self, wire: Wire, last_id: str) -> None:
        raise NotImplementedError

    def _encode_failure(self, error: str, message: str | None) -> str:
        return frame(json.dumps({"type": "StreamFailed", "error": error, "message": message}))
