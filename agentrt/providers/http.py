"""The one HTTP path. A dialect adds a pure encoder and a pure decoder."""

from __future__ import annotations

import os
import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import httpx

from agentrt.core import fields
from agentrt.core.errors import ConfigError, ModelError
from agentrt.core.fields import checked, instance, optional
from agentrt.core.jsonio import dumps
from agentrt.core.messages import Response
from agentrt.core.render import clip
from agentrt.core.request import Model, Request, Sink
from agentrt.providers import pool
from agentrt.providers.decoder import Decoder
from agentrt.providers.history import Target
from agentrt.providers.reading import Reading
from agentrt.providers.watchdog import Watchdog

_CONNECT_TIMEOUT_S = 20
_EXTENSIONS = {"timeout": {"connect": _CONNECT_TIMEOUT_S}}  # No read timeout: the watchdog has that job.
_LONG_REPLY_TOKENS = 8192
_LONGEST_ERROR = 2000


class HttpModel(Model):
    _decoder: ClassVar[type[Decoder]]
    _arrays: ClassVar[tuple[str, ...]]
    """The body's fields that the encoder fills from the request."""

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        stream: bool | None = None,
        first_token_timeout_s: float = 300,
        idle_timeout_s: float = 120,
        temperature: float | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        http_client: httpx.AsyncClient | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"a model's name must be text, not {name!r}")
        self.name = name
        self._stream = checked("stream", optional(fields.flag), stream)
        self._first_token_s = checked("first_token_timeout_s", fields.positive, first_token_timeout_s)
        self._idle_s = checked("idle_timeout_s", fields.positive, idle_timeout_s)
        self._client = checked(
            "http_client", optional(instance(httpx.AsyncClient, "an httpx.AsyncClient")), http_client
        )
        base = _base_url(base_url or OPENAI_URL)
        if api_key is None and base.host == "api.openai.com" and base.scheme == "https":
            api_key = os.environ.get("OPENAI_API_KEY")
            if not api_key and http_client is None and not headers:
                raise ConfigError("there is no API key: set OPENAI_API_KEY or pass api_key=")
        self.base_url = str(base.copy_with(query=None)).rstrip("/")
        self._server = f"{base.scheme}://{base.netloc.decode()}"
        self._where = f"{name} at {base.netloc.decode()}"
        self._urls = {
            streamed: httpx.URL(self.base_url + self._path(streamed)).copy_merge_params(base.params)
            for streamed in (False, True)
        }
        key = checked("api_key", optional(fields.text), api_key)
        self._secrets = [key and key.strip(), *(headers or {}).values(), *base.params.values()]
        self._headers = _headers(self._auth(key.strip()) if key else {}, headers or {})
        self._target = Target(
            name,
            f"{type(self).__name__} {self.base_url} {name}",
            checked("temperature", optional(fields.number(0)), temperature),
            self._extra_body(extra_body or {}),
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, base_url={self.base_url!r})"

    @abstractmethod
    def _path(self, streamed: bool) -> str: ...

    @abstractmethod
    def _encode(self, request: Request, streamed: bool) -> bytes: ...

    def _auth(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    async def aclose(self) -> None:
        await pool.release(self, self._server)

    async def complete(self, request: Request, sink: Sink) -> Response:
        streamed = self._stream
        if streamed is None:  # A stream costs many times the CPU of the same reply in one piece.
            streamed = sink.wanted or (request.max_tokens or 0) > _LONG_REPLY_TOKENS
        body, decoder = self._encode(request, streamed), self._decoder(request, self._target, sink)
        try:
            return await self._exchange(self._urls[streamed], body, decoder, sink)
        except ModelError as error:
            error.args, error.usage = (self._presentable(str(error)),), decoder.usage
            raise

    async def _exchange(self, url: httpx.URL, body: bytes, decoder: Decoder, sink: Sink) -> Response:
        connections = None if self._client is not None else await pool.acquire(self, self._server)
        watchdog = Watchdog(self._first_token_s)
        reading = Reading(self._where, decoder, sink, watchdog, self._idle_s)
        response = None
        try:
            async with watchdog:
                response = await self._send(connections, url, body)
                await reading.read(response)
        except Exception as error:
            if not _is_transport_error(error):
                raise
            if not reading.settled:
                raise self._failure(error, watchdog.expired(), reading.began, response is not None) from None
        finally:
            if response is not None:
                await response.aclose()
            if connections is not None:
                await connections.give_back()
        return reading.result()

    async def _send(self, connections: pool.Pool | None, url: httpx.URL, body: bytes) -> httpx.Response:
        if connections is None:
            timeout = httpx.Timeout(None, connect=self._client.timeout.connect)
            request = self._client.build_request("POST", url, headers=self._headers, content=body, timeout=timeout)
            response: httpx.Response = await self._client.send(request, stream=True, follow_redirects=False)
            return response
        request = httpx.Request(
            "POST", url, headers=self._headers, stream=httpx.ByteStream(body), extensions=_EXTENSIONS
        )
        request.read()
        return await connections.transport.handle_async_request(request)

    def _failure(self, error: Exception, timed_out: bool, began: bool, answered: bool) -> ModelError:
        if timed_out and began:
            what = f"stalled in mid reply for {self._idle_s:g} s (idle_timeout_s)"
        elif timed_out:
            what = f"did not begin a reply within {self._first_token_s:g} s (first_token_timeout_s)"
        else:
            what = "broke off its reply" if answered else "could not be reached"
            what += f": {type(error).__name__}: {error}"
        return ModelError(f"{self._where} {what}", retryable="CERTIFICATE_VERIFY_FAILED" not in what)

    def _presentable(self, message: str) -> str:
        """One bounded line, with no secret and no control character: the provider wrote part of it."""
        for secret in self._secrets:
            if secret and len(secret) >= 8:
                message = message.replace(secret.removeprefix("Bearer "), "[secret]")
        return re.sub(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", clip(message, _LONGEST_ERROR))

    def _extra_body(self, extra: Mapping[str, Any]) -> dict[str, Any]:
        extra = dict(checked("extra_body", instance(Mapping, "a mapping"), extra))
        for key in extra.keys() & {*self._arrays, "stream"}:
            raise ConfigError(f"extra_body cannot set {key!r}, which the runtime fills in")
        try:
            dumps(extra)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"extra_body must be JSON: {error}") from None
        return extra


OPENAI_URL = "https://api.openai.com/v1"


def _base_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip() if isinstance(text, str) else text)
    except (httpx.InvalidURL, TypeError):
        raise ConfigError("base_url is not a valid URL") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError("base_url must start with http:// or https:// and name a host")
    if url.userinfo:
        raise ConfigError("base_url cannot hold a user or a password; pass them in headers=")
    return url


def _headers(auth: Mapping[str, str], extra: Mapping[str, str]) -> httpx.Headers:
    merged = {"content-type": "application/json", "user-agent": "agentrt", **auth}
    merged.update({str(name).lower(): value for name, value in extra.items()})
    for name, value in merged.items():
        if not (isinstance(value, str) and value.isascii() and value.isprintable() and re.fullmatch(r"[\w-]+", name)):
            raise ConfigError(f"{'api_key' if name in auth else f'header {name!r}'} must be printable ASCII text")
    return httpx.Headers(merged, encoding="ascii")


def _is_transport_error(error: Exception) -> bool:
    # httpx-aiohttp lets a few of aiohttp's own errors through, such as the one for a reply that is not HTTP.
    return isinstance(error, httpx.HTTPError | OSError) or type(error).__module__.startswith("aiohttp")
