"""Sending one request to a model's server: the credential, redirects and timeouts. No dialect is known here."""

from __future__ import annotations

import asyncio
import re
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from yarl import URL

from agentrt._util import imports
from agentrt._util.jsonio import loads
from agentrt.core.errors import ConfigError, ModelError, RequestForbidden
from agentrt.core.messages import Response
from agentrt.core.request import Sink
from agentrt.providers import pool
from agentrt.providers.body import Body, Content, content_of
from agentrt.providers.endpoint import as_written
from agentrt.providers.headers import Headers
from agentrt.providers.incoming import Incoming
from agentrt.providers.outgoing import Outgoing
from agentrt.providers.reading import Reading
from agentrt.providers.sending import current_sink
from agentrt.providers.watchdog import Watchdog

if TYPE_CHECKING:
    import httpx

_LOOK_UP_TIMEOUT_S = 2
_MOST_LOOK_UP_BYTES = 2**20
_REDIRECTS = (301, 302, 307, 308)
_MOST_REDIRECTS = 5
_SSL_CONTEXT = " ssl:<[^>]*>"  # aiohttp names it even for plain HTTP.


bans: set[object] = set()
"""One for each `forbid_requests` block that is open."""


class Connection:
    """Sends one model's requests, through the shared pool or the user's own client.

    `where` names the model and its server in errors. The two timeouts are in seconds.
    """

    def __init__(
        self,
        base: URL,
        where: str,
        headers: Headers,
        client: httpx.AsyncClient | None,
        first_token_s: float,
        idle_s: float,
    ) -> None:
        self._base = base
        self._server = str(base.origin())
        self._where = where
        self._headers = headers
        self._client = client
        self._first_token_s = first_token_s
        self._idle_s = idle_s

    async def aclose(self) -> None:
        """Stop using the pool, which closes if no other model uses it."""
        await pool.release(self)

    async def exchange(self, outgoing: Outgoing, sink: Sink) -> Response:
        """Post the request, and read its reply, whose deltas go to `sink`."""
        self._check_may_send()
        connections = None if self._client is not None else await pool.acquire(self, self._server)
        watchdog = Watchdog(self._first_token_s, self._idle_s)
        response = None
        reading = None
        try:
            async with watchdog:
                headers = self._headers.fixed(outgoing.beta) or await self._headers.with_token(outgoing.beta)
                if connections is None:  # The user's own client does not say when it has connected.
                    sink.sent = True
                url = outgoing.url
                with_sink = current_sink.set(sink)
                try:
                    response = await self._send(connections, "POST", url, headers, outgoing.body)
                finally:
                    current_sink.reset(with_sink)
                redirects = 0
                while redirects < _MOST_REDIRECTS and (moved := _moved_to(response, url)):
                    await response.close()
                    redirects += 1
                    url = moved
                    response = await self._send(connections, "POST", url, headers, outgoing.body)
                reading = Reading(self._where, response, outgoing.open_decoder(sink), sink, watchdog, self._idle_s)
                await reading.read()
        except Exception as error:
            if not _is_transport_error(error):
                raise
            if response is None and self._client is not None:
                from agentrt.providers.through_httpx import never_connected

                sink.sent = not never_connected(error)
            if reading is None or not reading.settled:
                began = reading is not None and reading.began
                raise self._failure(error, watchdog.expired(), began, has_status=response is not None) from None
        finally:
            if response is not None:
                await response.close()
            if connections is not None:
                await connections.give_back()
        return reading.result()

    def _check_may_send(self) -> None:
        if bans:
            raise RequestForbidden(
                f"forbid_requests() stopped a request to {self._where}; replace it with override(model=) or, "
                "to make a recording, run the test once without forbid_requests()"
            )
        if lack := self._headers.lack_of_key():
            raise ConfigError(lack)

    async def get_json(self, path: str) -> Any:
        """A small document at `path` beside the server's `/v1`, or `None` if it cannot be had."""
        self._check_may_send()
        root = self._base.raw_path.rstrip("/").removesuffix("/v1")
        url = self._base.with_path(root + path, encoded=True, keep_query=True)
        connections = None if self._client is not None else await pool.acquire(self, self._server)
        response = None
        try:
            async with asyncio.timeout(_LOOK_UP_TIMEOUT_S):
                headers = self._headers.fixed(None) or await self._headers.with_token(None)
                response = await self._send(connections, "GET", str(url), headers, [])
                body = await response.start_of_body(_MOST_LOOK_UP_BYTES)
                return loads(body) if response.status == 200 and len(body) <= _MOST_LOOK_UP_BYTES else None
        except Exception as error:
            if not (isinstance(error, ValueError) or _is_transport_error(error)):
                raise
            return None
        finally:
            if response is not None:
                await response.close()
            if connections is not None:
                await connections.give_back()

    async def _send(
        self, connections: pool.Pool | None, method: str, url: str, headers: Mapping[str, str], body: Body
    ) -> Incoming:
        auth = self._headers.auth
        content: Content
        if connections is None or auth is not None:  # What signs a request may have to read its body.
            content = b"".join(body)
        else:
            headers, content = content_of(headers, body)
            if connections.transport.proxy is None:
                return await connections.transport.send(method, url, headers, content)
        await imports.load("agentrt.providers.through_httpx")
        from agentrt.providers import through_httpx

        client = self._client if connections is None else connections.transport.client
        assert client is not None
        response, sent = await through_httpx.send(client, auth, method, url, headers, content)
        self._headers.keep_secret(sent)
        return response

    def _failure(self, error: Exception, timed_out: bool, began: bool, has_status: bool) -> ModelError:
        if timed_out and began:
            what = f"stalled in mid reply for {self._idle_s:g} s (idle_timeout_s)"
        elif timed_out:
            what = f"did not begin a reply within {self._first_token_s:g} s (first_token_timeout_s)"
        else:
            what = "broke off its reply" if has_status else "could not be reached"
            what += f": {type(error).__name__}: {re.sub(_SSL_CONTEXT, '', str(error))}"
        return ModelError(f"{self._where} {what}", retryable="CERTIFICATE_VERIFY_FAILED" not in what)


def _moved_to(response: Incoming, sent_to: str) -> str | None:
    """Where a redirect leads, unless that is another origin, which must get neither the key nor the prompt."""
    if response.status not in _REDIRECTS or "location" not in response.headers:
        return None
    url = URL(sent_to, encoded=True)
    try:
        moved = url.join(as_written(response.headers["location"]))
    except ValueError:
        return None
    is_same_origin = moved.scheme == url.scheme and moved.raw_host == url.raw_host and moved.port == url.port
    if is_same_origin and "@" not in moved.raw_authority:
        return str(moved)
    return None


def _is_transport_error(error: Exception) -> bool:
    """Whether the network or the server's HTTP failed. A client that was never imported cannot have raised it."""
    kinds: list[type[Exception]] = [OSError]
    if "httpx" in sys.modules:
        from httpx import HTTPError

        kinds.append(HTTPError)
    if "aiohttp" in sys.modules:  # A user's own httpx client may be built on it too.
        from aiohttp import ClientError, EofStream
        from aiohttp.http import HttpProcessingError

        kinds += [ClientError, EofStream, HttpProcessingError]
    return isinstance(error, tuple(kinds))
