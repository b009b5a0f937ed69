"""A run's events as Server-Sent Events, for FastAPI, Starlette or any ASGI server."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from agentrt import ConfigError, RunHandle, StopCause
from agentrt.events import Event, RunCompleted
from agentrt.integrations._response import BaseResponse, status_of
from agentrt.integrations._shown import Show
from agentrt.integrations._shutdown import ShutdownMiddleware
from agentrt.integrations._wire import Wire, frame

if TYPE_CHECKING:
    from agentrt.stores import DetachedRun

__all__ = ["SSEResponse", "Show", "ShutdownMiddleware", "status_of"]


@runtime_checkable
class _Followable(Protocol):
    """The part of a `DetachedRun` that tells it from a wrong argument."""

    def follow(self, after: int = 0) -> object: ...


class SSEResponse(BaseResponse):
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
        super().__init__(show=show, keep_alive_s=keep_alive_s, headers=headers)
        self._run = run
        self._after = after
        self._ends_at_shutdown = not isinstance(run, RunHandle)

    async def _answer(self, wire: Wire, last_id: str) -> None:
        if (source := self._source(last_id)) is not None:
            await self._stream(wire, source)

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
