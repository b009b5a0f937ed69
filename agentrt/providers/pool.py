"""Connections: one pool for each event loop and server, shared by the models that use that server.

httpx's own pool takes quadratic time under load, so the transport is aiohttp's.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import ssl
import weakref
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from yarl import URL

from agentrt._util import blocking, imports
from agentrt.core.errors import ConfigError
from agentrt.providers.proxies import proxy_for

if TYPE_CHECKING:
    from agentrt.providers.transport import Transport

_Key = tuple[asyncio.AbstractEventLoop, str]
_pools: dict[_Key, Pool] = {}
_building: dict[_Key, asyncio.Lock] = {}


class Pool:
    """The connections of one event loop to one server."""

    def __init__(self, key: _Key, transport: Transport) -> None:
        self._key = key
        self.transport = transport
        """Sends requests over them."""
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        """The models' `Connection`s that have used it and have not been closed."""
        self.in_flight = 0
        """How many requests are under way."""
        self._is_awaiting_close = False
        self._keeper = self._close_with_loop()

    async def start(self) -> None:
        """Have the running loop close this pool when it shuts down."""
        await anext(self._keeper)

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        # `asyncio.run` closes every started async generator, so nobody has to close the pool by hand.
        try:
            yield
        finally:
            _pools.pop(self._key, None)
            await self.transport.aclose()

    async def give_back(self) -> None:
        """End a request that `acquire` began."""
        self.in_flight -= 1
        if self._is_awaiting_close:
            await self.close_if_unused()

    async def close_if_unused(self) -> None:
        """Close the connections if there is no user: now, or once no request is under way."""
        self._is_awaiting_close = bool(self.in_flight)
        if not self.in_flight and not self.users and _pools.get(self._key) is self:
            await self._keeper.aclose()

    def abandon(self) -> None:
        """Close as far as can be done without an event loop."""
        _pools.pop(self._key, None)
        with suppress(StopIteration, RuntimeError):
            self._keeper.aclose().send(None)


async def acquire(user: object, server: str) -> Pool:
    """The running loop's pool for `server`, for one request of `user`'s. Call its `give_back` afterwards."""
    key = asyncio.get_running_loop(), server
    if key not in _pools:
        async with _building.setdefault(key, asyncio.Lock()):
            try:
                if key not in _pools:
                    await _build(key)
            finally:
                _building.pop(key, None)
    pool = _pools[key]
    pool.users.add(user)
    pool.in_flight += 1
    return pool


async def release(user: object) -> None:
    """Close this loop's pools that only `user`, or no model that still exists, has used."""
    for (loop, _), pool in list(_pools.items()):
        if loop is asyncio.get_running_loop():
            pool.users.discard(user)
            await pool.close_if_unused()


async def _build(key: _Key) -> None:
    for (loop, _), pool in list(_pools.items()):
        if loop.is_closed():
            pool.abandon()
    transport = await imports.load("agentrt.providers.transport")
    url = URL(key[1])
    proxy = proxy_for(url)
    if url.scheme == "https" or (proxy and proxy.url.scheme == "https"):
        context = await asyncio.to_thread(_ssl_context, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    else:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Never used, so it needs no certificates.
    if key not in _pools:
        pool = Pool(key, transport.Transport(context, proxy))
        _pools[key] = pool
        await pool.start()


@cache
def _ssl_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    """It trusts what httpx trusts: the environment's file or folder of certificates, or else certifi's."""
    import certifi

    try:
        if folder and not file:
            return ssl.create_default_context(capath=folder)
        return ssl.create_default_context(cafile=file or certifi.where())
    except OSError as error:
        raise ConfigError(f"cannot load the certificates that SSL_CERT_FILE or SSL_CERT_DIR names: {error}") from None


@atexit.register
def _abandon_all() -> None:
    blocking.close()  # The loop of `run_sync` can still close its own pools properly.
    for pool in list(_pools.values()):
        pool.abandon()
