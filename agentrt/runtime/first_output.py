"""`Request.on_output`: telling a layer that an attempt has begun to produce. Only such a request imports this file."""

from __future__ import annotations

from collections.abc import Callable

from attrs import evolve

from agentrt.core.messages import Response
from agentrt.core.request import Request, Sink
from agentrt.runtime.deltas import AttemptSink


async def complete_watched(request: Request, sink: AttemptSink, on_output: Callable[[], object]) -> Response:
    """Ask the request's model to stream, and call `on_output` before the first piece goes on to `sink`."""
    watched = _WatchedSink(sink, on_output)
    try:
        # The callback is left out, so that a model which keeps its requests does not keep the layer's state.
        return await request.model.complete(evolve(request, on_output=None), watched)
    finally:
        sink.sent = watched.sent
        sink.searched = watched.searched


class _WatchedSink(Sink):
    """Passes every piece on to the attempt's own sink."""

    def __init__(self, sink: AttemptSink, on_output: Callable[[], object]) -> None:
        self.wanted = True
        self.sent = sink.sent
        self._sink = sink
        self._on_output = on_output
        self._has_output = False

    def text(self, piece: str) -> None:
        if piece:
            self._notice()
        self._sink.text(piece)

    def reasoning(self, piece: str) -> None:
        if piece:
            self._notice()
        self._sink.reasoning(piece)

    def tool_call(self, index: int, name: str, piece: str) -> None:
        if piece or name:
            self._notice()
        self._sink.tool_call(index, name, piece)

    def discard(self) -> None:
        self._sink.discard()

    async def drain(self) -> None:
        if self.began:
            self._notice()
        await self._sink.drain()

    def _notice(self) -> None:
        if not self._has_output:
            self._on_output()
            self._has_output = True
