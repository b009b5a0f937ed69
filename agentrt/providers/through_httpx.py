"""Requests that go through httpx: signed or proxied ones, and those of a user's own client. Imported on first use."""

from __future__ import annotations

import ssl
from collections.abc import AsyncGenerator, AsyncIterable, Mapping
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING, cast

import httpx

from agentrt.providers.body import Content
from agentrt.providers.incoming import Incoming

if TYPE_CHECKING:
    import aiohttp


def client_on(
    session: aiohttp.ClientSession, context: ssl.SSLContext, proxy: httpx.Proxy | None, connect_s: float
) -> httpx.AsyncClient:
    """A client on the session's connections, which keeps no cookies and adds no headers."""
    from httpx_aiohttp import AiohttpTransport

    transport = AiohttpTransport(verify=context, proxy=proxy, client=session)
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    client = httpx.AsyncClient(transport=transport, trust_env=False, timeout=connect_s, cookies=no_cookies)
    client.headers.clear()
    return client


async def send(
    client: httpx.AsyncClient,
    auth: httpx.Auth | None,
    method: str,
    url: str,
    headers: Mapping[str, str],
    content: Content,
) -> tuple[Incoming, Mapping[str, str]]:
    """The response, and the headers that were really sent."""
    timeout = httpx.Timeout(None, connect=client.timeout.connect)  # The watchdog limits the rest.
    request = client.build_request(method, url, headers=headers, content=content, timeout=timeout)
    signer = auth or httpx.USE_CLIENT_DEFAULT
    try:
        response = await client.send(request, stream=True, follow_redirects=False, auth=signer)
    except (UnicodeError, httpx.InvalidURL) as error:  # httpx reads a redirect's URL even if it does not follow it.
        raise httpx.RemoteProtocolError(f"a URL or a header is not valid: {error}") from None
    return _incoming(response), response.request.headers


def never_connected(error: Exception) -> bool:
    """Whether the error shows that nothing was sent."""
    return isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)


def _incoming(response: httpx.Response) -> Incoming:
    # Without compression, httpx's decoders would only add CPU, and generators that nobody closes.
    is_plain = "content-encoding" not in response.headers and not response.is_stream_consumed
    chunks = aiter(cast("AsyncIterable[bytes]", response.stream) if is_plain else response.aiter_bytes())

    async def next_chunk() -> bytes:
        async for chunk in chunks:
            if chunk:
                return chunk
        return b""

    async def close() -> None:
        if isinstance(chunks, AsyncGenerator):
            await chunks.aclose()
        await response.aclose()

    # httpx would join the values of a repeated header, and `Retry-After: 7, 7` is no number.
    headers = dict(reversed(response.headers.multi_items()))
    return Incoming(response.status_code, headers, next_chunk, close)
