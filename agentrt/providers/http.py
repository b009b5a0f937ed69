"""The one HTTP path. A dialect adds a pure encoder and a pure decoder."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from hashlib import sha256
from typing import Any, ClassVar, TypedDict, Unpack

import httpx

from agentrt.core import fields
from agentrt.core.errors import ConfigError, ModelError
from agentrt.core.fields import checked, instance
from agentrt.core.formats import ResponseFormat
from agentrt.core.jsonio import dumps
from agentrt.core.messages import Response
from agentrt.core.prices import Pricing, pricing
from agentrt.core.request import Model, Request, Sink
from agentrt.providers import answers, pool
from agentrt.providers.body import Body, post
from agentrt.providers.decoder import Decoder
from agentrt.providers.endpoint import locate
from agentrt.providers.headers import Credential, Headers
from agentrt.providers.history import Target
from agentrt.providers.hosts import HOSTS
from agentrt.providers.listed_prices import listed_prices
from agentrt.providers.reading import Reading
from agentrt.providers.watchdog import Watchdog

_CONNECT_TIMEOUT_S = 20
_EXTENSIONS = {"timeout": {"connect": _CONNECT_TIMEOUT_S}}  # No read timeout: the watchdog has that job.
_LONG_REPLY_TOKENS = 8192
_LONGEST_ERROR = 1200
_SSL_CONTEXT = re.compile(r" ssl:<[^>]*>")  # aiohttp names it even for plain HTTP.


class ModelOptions(TypedDict, total=False):
    base_url: str | None
    api_key: Credential | None
    context_window: int | None
    prices: Pricing | None
    stream: bool | None
    first_token_timeout_s: float
    idle_timeout_s: float
    temperature: float | None
    headers: Mapping[str, str] | None
    extra_body: Mapping[str, Any] | None
    http_client: httpx.AsyncClient | None


_OPTIONS: dict[str, tuple[fields.Check, Any]] = {
    "base_url": (instance(str | httpx.URL, "a URL"), None),
    "api_key": (instance(str | Callable, "text or an async function"), None),
    "context_window": (fields.integer(1), None),
    "prices": (pricing, None),
    "stream": (fields.flag, None),
    "first_token_timeout_s": (fields.positive, 300),
    "idle_timeout_s": (fields.positive, 120),
    "temperature": (fields.number(0), None),
    "headers": (instance(Mapping, "a mapping"), {}),
    "extra_body": (instance(Mapping, "a mapping"), {}),
    "http_client": (instance(httpx.AsyncClient, "an httpx.AsyncClient"), None),
}


class HttpModel(Model):
    _dialect: ClassVar[str]
    _default_host: ClassVar[str]
    _encode: ClassVar[staticmethod[[Request, Target, bool], Body]]
    _decoder: ClassVar[type[Decoder]]
    _arrays: ClassVar[tuple[str, ...]]
    """The body's fields that the encoder fills from the request."""
    _key_header: ClassVar[str | None] = None
    _dialect_headers: ClassVar[tuple[tuple[str, str], ...]] = ()

    def __init__(self, name: str, *, host: str | None = None, **options: Unpack[ModelOptions]) -> None:
        """`host` names a row of the table of hosts, for its URL, key and quirks."""
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"a model's name must be text, not {name!r}")
        fields.check_keys(
            type(self).__name__,
            options,
            _OPTIONS,
            "max_tokens, effort and thinking go in AgentConfig; other fields in extra_body=.",
        )
        given = {
            key: default if options.get(key) is None else checked(key, check, options.get(key))
            for key, (check, default) in _OPTIONS.items()
        }
        endpoint = locate(name, host, given["base_url"], self._default_host, self._dialect)
        base = endpoint.url
        self.name, self.host, self.base_url = name, endpoint.host, str(base.copy_with(query=None)).rstrip("/")
        is_listed = endpoint.host is not None and not HOSTS[endpoint.host].local
        self.context_window = given["context_window"]
        self.prices = given["prices"] or (listed_prices(endpoint.host or "", name) if is_listed else None)
        self.least_max_tokens = 16 if self._dialect == "responses" and is_listed else 1
        has_name = endpoint.host and given["base_url"] is None and HOSTS[endpoint.host].dialect == self._dialect
        self.spec = f"{endpoint.host}:{name}" if has_name else name
        """The name under which settings are saved."""
        self.server = f"{base.host}:{base.port or (443 if base.scheme == 'https' else 80)}"
        self._stream: bool | None = given["stream"]
        self._first_token_s, self._idle_s = given["first_token_timeout_s"], given["idle_timeout_s"]
        self._client = given["http_client"]
        self._server, self._where = f"{base.scheme}://{base.netloc.decode()}", f"{name} at {base.netloc.decode()}"
        self._urls = {
            streamed: httpx.URL(self.base_url + self._path(streamed)).copy_merge_params(base.params)
            for streamed in (False, True)
        }
        self._headers = Headers(
            endpoint, given["api_key"], self._key_header, dict(self._dialect_headers), given["headers"], self._client
        )
        origin = f"{type(self).__name__} {self.base_url} {name}"
        self._target = Target(
            name, origin, endpoint.quirks, given["temperature"], self._extra_body(given["extra_body"])
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, base_url={self.base_url!r})"

    @cached_property
    def identity(self) -> str:
        shaping = [self._target.origin, self.host, self._target.temperature, self._target.extra_body]
        return sha256(dumps([*shaping, str(self._urls[False]), self._headers.shaping])).hexdigest()

    @cached_property
    def account(self) -> Hashable:
        return self._target.origin, self._headers.fingerprint

    @abstractmethod
    def _path(self, streamed: bool) -> str: ...

    def _can_express(self, form: ResponseFormat) -> bool:
        return True

    async def aclose(self) -> None:
        await pool.release(self)

    async def complete(self, request: Request, sink: Sink) -> Response:
        streamed = self._stream
        if streamed is None:  # A stream costs many times the CPU of the same reply in one piece.
            streamed = sink.wanted or request.reasons or (request.max_tokens or 0) > _LONG_REPLY_TOKENS
        form = request.response_format
        request, answer_tool = answers.adapt(
            request, self._target.quirks, expressible=not form or self._can_express(form)
        )
        body = self._encode(request, self._target, streamed)
        decoder = self._decoder(request, self._target, sink, answer_tool)
        try:
            return await self._exchange(self._urls[streamed], body, decoder, sink)
        except ModelError as error:
            message = str(error)
            if error.status in (404, 405):
                message = message.replace(": ", f" for {self._urls[streamed].path}: ", 1)
            elif error.status in (401, 403) and not self._headers.has_credential:
                message += "; no key was sent: pass api_key=, as a key from the environment goes only to its own host"
            error.args, error.usage = (self._presentable(message),), decoder.usage_so_far()
            raise

    async def _exchange(self, url: httpx.URL, body: Body, decoder: Decoder, sink: Sink) -> Response:
        connections = None if self._client is not None else await pool.acquire(self, self._server)
        watchdog = Watchdog(self._first_token_s, self._idle_s)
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

    async def _send(self, connections: pool.Pool | None, url: httpx.URL, body: Body) -> httpx.Response:
        headers = self._headers.fixed or await self._headers.with_token()
        if connections is None:
            timeout = httpx.Timeout(None, connect=self._client.timeout.connect)
            request = self._client.build_request("POST", url, headers=headers, content=b"".join(body), timeout=timeout)
            response: httpx.Response = await self._client.send(request, stream=True, follow_redirects=False)
            return response
        return await connections.transport.handle_async_request(post(url, headers, body, _EXTENSIONS))

    def _failure(self, error: Exception, timed_out: bool, began: bool, answered: bool) -> ModelError:
        if timed_out and began:
            what = f"stalled in mid reply for {self._idle_s:g} s (idle_timeout_s)"
        elif timed_out:
            what = f"did not begin a reply within {self._first_token_s:g} s (first_token_timeout_s)"
        else:
            what = "broke off its reply" if answered else "could not be reached"
            what += f": {type(error).__name__}: {_SSL_CONTEXT.sub('', str(error))}"
        return ModelError(f"{self._where} {what}", retryable="CERTIFICATE_VERIFY_FAILED" not in what)

    def _presentable(self, message: str) -> str:
        """One bounded line, with no secret and no control character: the provider wrote part of it."""
        return re.sub(
            r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", self._headers.without_secrets(message)[:_LONGEST_ERROR]
        )

    def _extra_body(self, extra: Mapping[str, Any]) -> dict[str, Any]:
        if taken := extra.keys() & {*self._arrays, "stream"}:
            raise ConfigError(f"extra_body cannot set {min(taken)!r}, which the runtime fills in")
        try:
            dumps(extra)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"extra_body must be JSON: {error}") from None
        return dict(extra)


def _is_transport_error(error: Exception) -> bool:
    # httpx-aiohttp lets a few of aiohttp's own errors through, such as the one for a reply that is not HTTP.
    return isinstance(error, httpx.HTTPError | OSError) or type(error).__module__.startswith("aiohttp")
