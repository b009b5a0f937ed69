"""A server over Streamable HTTP: the SDK's transport, with limits on size and errors that say if a call arrived."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio.to_thread
import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from agentrt._util.json_size import MAX_VALUES, count_values, has_too_many_values
from agentrt.integrations.mcp._errors import SENT_TOO_MANY_VALUES, Fault, NotRun, SessionEnded

_ABOUT_THE_SESSION = re.compile(rb"session|not initialized", re.IGNORECASE)


# The SDK fails only the one request for a `RequestError`, and hands it back as the cause.
class _Failed(Fault, httpx2.RequestError):
    pass


class _Refused(NotRun, httpx2.RequestError):
    pass


class _Forgotten(SessionEnded, httpx2.RequestError):
    pass


class HttpWire:
    """The `Wire` to a server over Streamable HTTP."""

    carries_notifications = False

    def __init__(self, url: str, headers: dict[str, str], auth: httpx2.Auth | None, max_bytes: int) -> None:
        self._url = url
        self._auth = auth
        self._headers = headers
        self._max_bytes = max_bytes

    def detail(self) -> str:
        return ""

    @asynccontextmanager
    async def open(self, lost: Callable[[str], None]) -> AsyncIterator[Any]:
        # In a thread, since it loads certificates.
        http = await anyio.to_thread.run_sync(partial(_Client, self._headers, self._auth, self._max_bytes, lost))
        try:
            async with streamable_http_client(
                self._url, http_client=http, max_sse_event_size=self._max_bytes, keep_open_on_network_error=True
            ) as streams:
                yield streams
        finally:
            with anyio.CancelScope(shield=True):
                await http.aclose()


class _Client(httpx2.AsyncClient):
    def __init__(
        self, headers: dict[str, str], auth: httpx2.Auth | None, max_bytes: int, lost: Callable[[str], None]
    ) -> None:
        # Servers usually close an idle connection after 5 s. This closes it first, since a call that is sent on a
        # closing connection is lost, and is never sent again.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=3)
        super().__init__(headers=headers, auth=auth, timeout=None, limits=limits)
        self.headers["accept-encoding"] = "identity"  # So that the bytes counted are the bytes held.
        self._max_bytes = max_bytes
        self._lost = lost

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ProxyError) as error:
            reason = f"it cannot be reached ({_root(error)})"
            self._lost(reason)
            raise _undelivered(request, reason) from error
        except Exception as error:
            if self.auth is None or not _is_from_oauth(error):
                raise
            raise _undelivered(request, f"authorization failed ({type(error).__name__})") from error
        is_event_stream = response.headers.get("content-type", "").startswith("text/event-stream")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        bounded = _BoundedEvents if response.is_success and is_event_stream else _Bounded
        response.stream = bounded(response.stream, self._max_bytes)
        try:
            fault = await self._fault(request, response)
            if fault is not None:
                raise fault
        except BaseException:
            await response.aclose()
            raise
        return response

    async def _fault(self, request: httpx2.Request, response: httpx2.Response) -> Fault | None:
        if response.headers.get("content-encoding", "identity") != "identity":
            return _Failed("it compressed its answer, which was not asked for")
        # An older server refuses the opening probe in any way it likes, and the SDK must see that to fall back.
        if request.method != "POST" or request.headers.get("mcp-method") == "server/discover":
            return None
        status = response.status_code
        if status in (400, 404) and MCP_SESSION_ID in request.headers:  # 404 is the rule, and 400 is common.
            reason = "its session has ended, and the next call starts a new one"
            self._lost(reason)
            # A 400 has other causes too, so its call is sent again only if the server blames the session.
            if status == 404 or _ABOUT_THE_SESSION.search(await response.aread()):
                return _Forgotten(reason)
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
    """A body that is one message, which may have only so many bytes and JSON values."""

    def __init__(self, stream: httpx2.AsyncByteStream, max_bytes: int) -> None:
        self._stream = stream
        self._max_bytes = max_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        body = bytearray()
        async for chunk in self._stream:
            body += chunk
            if len(body) > self._max_bytes:
                raise _Failed(f"it sent a message of more than {self._max_bytes:,} bytes")
        message = bytes(body)
        if has_too_many_values(message):
            raise _Failed(SENT_TOO_MANY_VALUES)
        yield message

    async def aclose(self) -> None:
        await self._stream.aclose()


class _BoundedEvents(_Bounded):
    """A stream of Server-Sent Events, each with only so many JSON values. The SDK bounds their bytes."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        line = bytearray()
        values = 0
        previous = b""
        async for chunk in self._stream:
            for piece in chunk.splitlines(keepends=True):
                is_rest_of_ending = piece == b"\n" and previous.endswith(b"\r")
                previous = piece
                if is_rest_of_ending:
                    continue
                line += piece
                if piece.endswith((b"\r", b"\n")):
                    # A blank line ends the event. No JSON string goes on past a line, so each is counted alone.
                    values = values + count_values(bytes(line)) if line.rstrip(b"\r\n") else 0
                    line.clear()
                if values > MAX_VALUES:
                    raise _Failed(SENT_TOO_MANY_VALUES)
            yield chunk


def _undelivered(request: httpx2.Request, reason: str) -> Fault:
    """The fault for a request that the server did not take."""
    if request.method == "POST":
        return _Refused(reason)
    return _Failed(reason)  # A GET may be fetching the result of a call that did arrive.


def _is_from_oauth(error: Exception) -> bool:
    """Whether the SDK's OAuth gave up, which it does before a request is sent or after one was turned away."""
    from mcp.client.auth import OAuthFlowError
    from mcp.client.oauth import OAuthError

    return isinstance(error, OAuthError | OAuthFlowError)


def _root(error: BaseException) -> str:
    """The class of the first cause. It tells a refusal from a bad name or certificate, and holds no address."""
    if isinstance(error, BaseExceptionGroup):
        return _root(error.exceptions[0])
    cause = error.__cause__ or error.__context__
    return type(error).__name__ if cause is None else _root(cause)
