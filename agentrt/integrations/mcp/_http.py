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
    """The `Wire` to a server over Streamable HTTP."""

    carries_notifications = False

    def __init__(self, url: str, headers: dict[str, str], max_bytes: int) -> None:
        self._url = url
        self._headers = headers
        self._max_bytes = max_bytes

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
        # Servers usually close an idle connection after 5 s. This closes it first, since a call that is sent on a
        # closing connection is lost, and is never sent again.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=3)
        super().__init__(headers=headers, timeout=None, limits=limits)
        self.headers["accept-encoding"] = "identity"  # So that the bytes counted are the bytes held.
        self._max_bytes = max_bytes
        self._lost = lost

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ProxyError) as error:
            reason = f"it cannot be reached ({_root(error)})"
            self._lost(reason)
            if request.method == "POST":
                raise _Refused(reason) from error
            raise _Failed(reason) from error  # A GET may be fetching the result of a call that did arrive.
        if (fault := self._fault(request, response)) is not None:
            await response.aclose()
            raise fault
        is_event_stream = response.headers.get("content-type", "").startswith("text/event-stream")
        if not (response.is_success and is_event_stream):  # The SDK bounds each event of a stream.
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
            reason = "its session has ended, and the next call starts a new one"
            self._lost(reason)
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
        self._stream = stream
        self._max_bytes = max_bytes
        self._size = 0

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._size += len(chunk)
            if self._size > self._max_bytes:
                raise _Failed(f"it sent a message of more than {self._max_bytes:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _root(error: BaseException) -> str:
    """The class of the first cause. It tells a refusal from a bad name or certificate, and holds no address."""
    if isinstance(error, BaseExceptionGroup):
        return _root(error.exceptions[0])
    cause = error.__cause__ or error.__context__
    return type(error).__name__ if cause is None else _root(cause)
