"""A server over Streamable HTTP: the SDK's transport, with a size limit and errors that say if a call arrived."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio.to_thread
import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from agentrt.integrations.mcp._errors import Fault, NotRun


# The SDK fails only the one request for a `RequestError`, and hands it back as the cause.
class _Failed(Fault, httpx2.RequestError):
    pass


class _Refused(NotRun, httpx2.RequestError):
    pass


class HttpWire:
    def __init__(self, url: str, headers: dict[str, str], max_bytes: int) -> None:
        self._url, self._headers, self._max_bytes = url, headers, max_bytes

    def detail(self) -> str:
        return ""

    @asynccontextmanager
    async def open(self, lost: Callable[[str], None]) -> AsyncIterator[Any]:
        # In a thread, since it loads certificates.
        http = await anyio.to_thread.run_sync(partial(_Client, self._headers, self._max_bytes, lost))
        try:
            async with streamable_http_client(
                self._url, http_client=http, max_sse_event_size=self._max_bytes, keep_open_on_network_error=True
            ) as streams:
                yield streams
        finally:
            with anyio.CancelScope(shield=True):
                await http.aclose()


class _Client(httpx2.AsyncClient):
    def __init__(self, headers: dict[str, str], max_bytes: int, lost: Callable[[str], None]) -> None:
        # An idle connection is dropped before the usual 5 s of servers, since a call lost in that race is not resent.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=3)
        super().__init__(headers=headers, timeout=None, limits=limits)
        self.headers["accept-encoding"] = "identity"  # So that the bytes counted are the bytes held.
        self._max_bytes, self._lost = max_bytes, lost

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ProxyError) as error:
            self._lost(reason := f"it cannot be reached ({_root(error)})")
            # A GET may be resuming the answer to a call that did arrive.
            raise (_Refused if request.method == "POST" else _Failed)(reason) from error
        if (fault := self._fault(request, response)) is not None:
            await response.aclose()
            raise fault
        if not (response.is_success and response.headers.get("content-type", "").startswith("text/event-stream")):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Bounded(response.stream, self._max_bytes)
        return response

    def _fault(self, request: httpx2.Request, response: httpx2.Response) -> Fault | None:
        if response.headers.get("content-encoding", "identity") != "identity":
            return _Failed("it compressed its answer, which was not asked for")
        # An older server refuses the opening probe in any way it likes, and the SDK must see that to fall back.
        if request.method != "POST" or request.headers.get("mcp-method") == "server/discover":
            return None
        status = response.status_code
        if status in (400, 404) and MCP_SESSION_ID in request.headers:  # 404 is the rule, and 400 is common.
            self._lost(reason := "its session has ended, and the next call starts a new one")
            return _Refused(reason)
        answered = f"it answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}"
        if status in (401, 403, 405, 413, 429):
            return _Refused(answered)
        if status >= 500:
            if status > 500:  # A gateway's, behind which the server may be restarting.
                self._lost(answered)
            return _Failed(answered)
        return None


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, max_bytes: int) -> None:
        self._stream, self._max_bytes, self._size = stream, max_bytes, 0

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._size += len(chunk)
            if self._size > self._max_bytes:
                raise _Failed(f"it sent a message of more than {self._max_bytes:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _root(error: BaseException) -> str:
    """The class tells a refused connection from a bad name or certificate, and holds no address."""
    while (
        cause := error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
    ):
        error = cause
    return type(error).__name__
