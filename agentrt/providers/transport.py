"""aiohttp's connections to one server. Imported on first use, as aiohttp is slow to import."""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import Coroutine, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from agentrt._util.jsonio import well_formed
from agentrt.providers.body import Content
from agentrt.providers.incoming import Incoming
from agentrt.providers.sending import current_sink

if TYPE_CHECKING:
    import httpx

_CONNECT_TIMEOUT_S = 20
_KEEP_ALIVE_S = 30
_LONGEST_HEADER = 2**16  # Gateways send cookies and policies that pass aiohttp's own limit of 8 KB.


class Transport:
    """A session with no limit on connections, which keeps no cookies."""

    def __init__(self, context: ssl.SSLContext, proxy: httpx.Proxy | None) -> None:
        self.proxy = proxy
        """The proxy that the environment sets for the server. Only `client` goes through it."""
        self._context = context
        # A smaller `read_bufsize` reads bursts faster, but loses the end of one if a TLS server closes right after it.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S, ssl=context),
            cookie_jar=aiohttp.DummyCookieJar(),
            request_class=_Request,
            response_class=_Response,
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT_S),  # No read timeout: the watchdog has that job.
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )

    async def send(self, method: str, url: str, headers: Mapping[str, str], content: Content) -> Incoming:
        """Send a request straight to the server."""
        # Given bare bytes, aiohttp would look through its registry for what to wrap them in.
        data = aiohttp.BytesPayload(content) if isinstance(content, bytes) else content
        response = await self._session.request(
            method, URL(url, encoded=True), headers=headers, data=data, allow_redirects=False
        )
        return Incoming(response.status, response.headers, response.content.readany, partial(_close, response))

    @cached_property
    def client(self) -> httpx.AsyncClient:
        """The same connections behind httpx, which can sign a request. It costs more CPU than `send`."""
        from agentrt.providers.through_httpx import client_on

        return client_on(self._session, self._context, self.proxy, _CONNECT_TIMEOUT_S)

    async def aclose(self) -> None:
        """Close every connection."""
        await self._session.close()


async def _close(response: aiohttp.ClientResponse) -> None:
    if response.connection is not None:  # aiohttp frees it by itself at the body's end.
        response.release()
        await response.wait_for_close()


class _Request(aiohttp.ClientRequest):
    """A request that does not ask for compression, with which a gateway may hold deltas back."""

    DEFAULT_HEADERS = {}  # noqa: RUF012


class _Response(aiohttp.ClientResponse):
    """aiohttp calls `start` once a request has a connection, which is the moment from which it counts as sent."""

    _reason: str | None = None

    @property
    def reason(self) -> str | None:
        """The words of the status line. httpx's transport encodes them, which would fail unless they are UTF-8."""
        return self._reason and well_formed(self._reason)

    @reason.setter
    def reason(self, words: str | None) -> None:
        self._reason = words

    def start(self, connection: Connection) -> Coroutine[Any, Any, Any]:
        """Mark the attempt as sent, and make sure that closing the connection cannot hang."""
        if (sink := current_sink.get()) is not None and self.method != "CONNECT":  # That one only opens a tunnel.
            sink.sent = True
        connection.add_callback(partial(_drop_unsent, connection.transport))
        return super().start(connection)


def _drop_unsent(transport: asyncio.Transport | None) -> None:
    """Closing would wait to send the rest of the request, for ever if the server has stopped reading."""
    if transport is not None and not transport.is_closing() and transport.get_write_buffer_size():
        transport.abort()
