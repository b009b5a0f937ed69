"""httpx's interface on aiohttp's connections. Imported on first use, as aiohttp is slow to import."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from httpx_aiohttp import AiohttpTransport

from agentrt.providers.sending import current_sink

_KEEP_ALIVE_S = 30
_LONGEST_HEADER = 2**16  # Gateways send cookies and policies that pass aiohttp's own limit of 8 KB.


class Transport(AiohttpTransport):
    """An httpx transport with no limit on connections, which keeps no cookies."""

    def get_client(self) -> aiohttp.ClientSession:
        """Build the aiohttp session. The base class calls this when it first needs one."""
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S)
        return aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            response_class=_Response,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )


class _Response(aiohttp.ClientResponse):
    """aiohttp calls `start` once a request has a connection, which is the moment from which it counts as sent."""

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
