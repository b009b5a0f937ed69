"""A model behind HTTP. A dialect adds a pure encoder and a pure decoder."""

from __future__ import annotations

import re
from abc import abstractmethod
from asyncio import CancelledError
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from hashlib import sha256
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, TypedDict, Unpack

from attrs import evolve
from yarl import URL

from agentrt._util.jsonio import dumps, loads
from agentrt.core import fields
from agentrt.core.errors import Adaptation, ConfigError, ContextOverflow, ModelError
from agentrt.core.fields import checked, instance
from agentrt.core.hosted import Hosted
from agentrt.core.media import Media
from agentrt.core.messages import Response
from agentrt.core.prices import USUAL_SEARCH_PRICE, Prices, Pricing, pricing
from agentrt.core.request import PLAIN_REPLY_TOKENS, THINKING_REPLY_TOKENS, Model, Request, Sink
from agentrt.core.tool import Tool
from agentrt.core.usage import Usage
from agentrt.providers import adaptations, answers
from agentrt.providers.body import Body
from agentrt.providers.connection import Connection
from agentrt.providers.decoder import Decoder
from agentrt.providers.endpoint import host_at, locate
from agentrt.providers.failures import without_name
from agentrt.providers.headers import Credential, Headers
from agentrt.providers.history import Target
from agentrt.providers.hosts import HOSTS
from agentrt.providers.listed_prices import FAST_MODE, ListedPrices, listed_prices
from agentrt.providers.media import lack as lack_of_media
from agentrt.providers.profile import Dialect, Profile
from agentrt.providers.profiles import profile_for
from agentrt.providers.reasoning import reasoning_for, takes_temperature

if TYPE_CHECKING:
    import httpx

_LONGEST_ERROR = 1200
_TOOL_FIELDS = frozenset({"web_search_options", "search_parameters", "enable_search", "plugins", "mcp_servers"})
"""The fields of `extra_body` that make a host run tools."""


class ModelOptions(TypedDict, total=False):
    """The keywords that every built-in model takes. Leaving one out, or passing `None`, gives its default."""

    base_url: str | None
    """The URL that the dialect's path is added to. By default it is the host's."""
    api_key: Credential | None
    """A key, or an async function that gives a bearer token for each request. By default, the host's variable."""
    auth: httpx.Auth | None
    """Signs each request, in place of `api_key`."""
    profile: Mapping[str, Any] | None
    """Fields of `Profile`, which replace those from the table of profiles."""
    context_window: int | Literal["auto"] | None
    """In tokens, or `"auto"` for what the profile or a local server says. Setting it turns compaction on."""
    prices: Pricing | None
    """What tokens cost. By default, a public host's list prices, if the `prices` extra is installed."""
    stream: bool | None
    """Forces streaming on or off. By default a request streams if its deltas are read or its reply may be long."""
    first_token_timeout_s: float
    """Seconds until the model must produce something, which for an unstreamed reply is all of it. 300 by default."""
    idle_timeout_s: float
    """Seconds allowed between pieces of a reply. Pings do not count as pieces. 120 by default."""
    temperature: float | None
    """The sampling temperature. By default none is sent."""
    headers: Mapping[str, str] | None
    """Added to the default headers, or in place of those with the same name."""
    extra_body: Mapping[str, Any] | None
    """Merged into the request's JSON at every depth. A value of `None` removes a field."""
    http_client: httpx.AsyncClient | None
    """Your own client, in place of the shared pool. It is never closed for you."""


def _window(value: Any) -> Any:
    if value == "auto":
        return value
    try:
        return fields.integer(1)(value)
    except ValueError as error:
        raise ValueError(f'{error}, or "auto"') from None


def _from_httpx(name: str) -> fields.Check:
    """The check for an instance of that class of httpx's. Only a model that is given one needs to import httpx."""
    return lambda value: instance(getattr(import_module("httpx"), name), f"an httpx.{name}")(value)


def _url(value: Any) -> Any:
    if isinstance(value, str):
        return value
    return str(instance(import_module("httpx").URL, "a URL")(value))


_OPTIONS: dict[str, tuple[fields.Check, Any]] = {
    "base_url": (_url, None),
    "api_key": (instance(str | Callable, "text or an async function"), None),
    "auth": (_from_httpx("Auth"), None),
    "profile": (instance(Mapping, "a mapping of the facts to change"), {}),
    "context_window": (_window, None),
    "prices": (pricing, None),
    "stream": (fields.flag, None),
    "first_token_timeout_s": (fields.positive, 300),
    "idle_timeout_s": (fields.positive, 120),
    "temperature": (fields.number(0), None),
    "headers": (instance(Mapping, "a mapping"), {}),
    "extra_body": (instance(Mapping, "a mapping"), {}),
    "http_client": (_from_httpx("AsyncClient"), None),
}


def checked_options(owner: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Every option, with its default if it was not given."""
    hint = "max_tokens, effort, thinking and cache_lifetime go in AgentConfig; other fields in extra_body=."
    fields.check_keys(owner, options, _OPTIONS, hint)
    given = {}
    for key, (check, default) in _OPTIONS.items():
        if options.get(key) is None:
            given[key] = default
        else:
            given[key] = checked(key, check, options[key])
    fields.check_keys("profile", given["profile"], fields.settable(Profile))
    return given


class _Encoded(NamedTuple):
    """A request as it will be sent."""

    request: Request
    target: Target
    answer_tool: Tool | None
    url: str
    beta: str | None
    body: Body

    def on_the_wire(self) -> object:
        """Equal for two requests that say the same, in whatever order their settings stand."""
        settings, *arrays = self.body
        return self.url, self.beta, loads(settings + b"}"), b"".join(arrays)


class HttpModel(Model):
    """A model behind HTTP: the base class of `OpenAIChat`, `OpenAIResponses`, `Anthropic` and `Gemini`.

    A subclass names its encoder and its decoder in class variables, and gives the path of a request in `_path`.
    """

    profile: Profile
    """What this model accepts, from the table of profiles and the `profile=` option."""

    _dialect: ClassVar[Dialect]
    _default_host: ClassVar[str]
    _encode: ClassVar[staticmethod[[Request, Target, bool], Body]]
    _decoder: ClassVar[type[Decoder]]
    _arrays: ClassVar[tuple[str, ...]]
    """The body's fields that the encoder fills from the request."""
    _key_header: ClassVar[str] = "authorization"
    _dialect_headers: ClassVar[tuple[tuple[str, str], ...]] = ()

    def __init__(self, name: str, *, host: str | None = None, **options: Unpack[ModelOptions]) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"a model's name must be text, not {name!r}")
        given = checked_options(type(self).__name__, options)
        self.name = name
        """The model's name as its host knows it, without `host:`."""
        self.host = host or host_at(given["base_url"], self._default_host)
        """The host's name, such as `"openai"`. `None` for a server that is known only by its URL."""
        self._own_facts: Mapping[str, Any] = given["profile"]
        self.profile = profile_for(self.host, name, self._dialect, self._own_facts)
        self._endpoint = locate(name, self.host, given["base_url"], self.profile)
        base = self._endpoint.url
        self.base_url = self._endpoint.bare
        """The URL that the dialect's path is added to, without a query or a final slash."""
        self.server = f"{base.host}:{base.port}"
        """The server's name and port, such as `"api.openai.com:443"`."""
        is_auto = given["context_window"] == "auto"
        self.context_window = self.profile.context_window if is_auto else given["context_window"]
        """The `context_window` option, in tokens. What the table of profiles says is in `profile`."""
        self._seeks_window = is_auto and self.context_window is None
        self._stream: bool | None = given["stream"]
        self._urls: dict[tuple[bool, bool], str] = {}
        self._target = Target(
            name,
            f"{type(self).__name__} {self.base_url} {name}",
            self.profile,
            given["temperature"],
            self._extra_body(given["extra_body"]),
        )
        self.has_own_tools = self.profile.has_own_tools or not _TOOL_FIELDS.isdisjoint(given["extra_body"])
        """Whether the profile or `extra_body` says that the host may run tools that no request lists."""
        self._adapted = self._target
        """The target of the last request that had other facts than the profile's."""
        self._headers = self._headers_from(given)
        self._connection = Connection(
            base,
            where=f"{name} at {base.host_port_subcomponent}",
            headers=self._headers,
            client=given["http_client"],
            first_token_s=given["first_token_timeout_s"],
            idle_s=given["idle_timeout_s"],
        )
        is_public = self.host is not None and not HOSTS[self.host].local
        if self._seeks_window and is_public:
            raise self._unknown_window("its profile has none")
        self.prices = given["prices"]
        """What tokens cost: the `prices` option, or else the host's list prices. `None` if neither is known."""
        if self.prices is None and is_public:
            self.prices = self._listed_prices()
        elif isinstance(self.prices, Prices) and self.prices.search is None:
            if self.profile.search_price != USUAL_SEARCH_PRICE:
                self.prices = evolve(self.prices, search=self.profile.search_price)
        self.least_max_tokens = 16 if self._dialect == "responses" and is_public else 1
        if self.profile.thinks in ("by_default", "always"):
            self.usual_max_tokens = THINKING_REPLY_TOKENS
        self._spec = name
        if self.host and given["base_url"] is None:
            usual_dialect = profile_for(self.host, name, None, {}).dialect
            if usual_dialect == self._dialect:
                self._spec = f"{self.host}:{name}"

    def _headers_from(self, given: Mapping[str, Any]) -> Headers:
        of_dialect = dict(self._dialect_headers)
        if not self.profile.keeps_alive:
            of_dialect["connection"] = "close"
        return Headers(
            self._endpoint,
            credential=given["api_key"],
            auth=given["auth"],
            key_header=self._endpoint.key_header or self._key_header,
            of_dialect=of_dialect,
            of_user=given["headers"],
            client=given["http_client"],
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, base_url={self.base_url!r})"

    @property
    def spec(self) -> str:
        """`"host:model"` if that gives this URL and dialect, and otherwise the bare name.

        Settings are saved with it.
        """
        return self._spec

    @cached_property
    def identity(self) -> str:
        """A digest of the endpoint, the model and the options that shape a reply, for cache keys."""
        shaping = [self._target.origin, self.host, self._target.temperature, self._target.extra_body]
        return sha256(dumps([*shaping, self._own_facts, str(self._endpoint.url), self._headers.shaping])).hexdigest()

    @cached_property
    def account(self) -> Hashable:
        """The endpoint, model and credential. Models with one account share a breaker, a rate limit and adaptations."""
        return self._target.origin, self._headers.fingerprint

    def lack_of_media(self, media: Media) -> str | None:
        """What about this the model cannot be sent, by its profile. `None` if it can be."""
        return lack_of_media(media, self.profile)

    def lack_of_key(self) -> str | None:
        """What to do, if the host needs a key that was not given and is not in the environment. Otherwise `None`."""
        return self._headers.lack_of_key()

    async def aclose(self) -> None:
        """Close the connections that no other model uses. The model may be used again afterwards."""
        await self._connection.aclose()

    def check(self, request: Request) -> None:
        """Raise `ConfigError` if the model cannot take this temperature or cap, or tools with this reasoning."""
        profile = self.profile
        reasoning = reasoning_for(request, profile)
        if self._target.temperature not in (None, 1) and not takes_temperature(reasoning, profile):
            can_stop = profile.temperature != "never" and profile.thinks != "always"
            if can_stop:
                raise ConfigError(
                    f"{self.name} takes no temperature while it reasons: set thinking=False, or leave temperature out"
                )
            raise ConfigError(f"{self.name} takes no temperature: leave temperature out")
        if request.max_tokens is not None and request.max_tokens < self.least_max_tokens:
            raise ConfigError(f"{self.name} takes no max_tokens under {self.least_max_tokens}")
        if request.tools and reasoning.happens and profile.dialect == "chat" and profile.chat_tools != "always":
            raise ConfigError(f"{self.name} takes tools with reasoning only in Responses: use OpenAIResponses")

    def lack_of(self, tool: Hosted, request: Request) -> str | None:
        """Why the model cannot have this hosted tool, with all of its options, in this request. `None` if it can."""
        from agentrt.providers.hosted_lacks import lack_of

        lack = lack_of(tool, request, self.profile)
        if lack and self._dialect == "chat" and tool.kind not in self.profile.hosted_tools:
            if tool.kind in profile_for(self.host, self.name, "responses", {}).hosted_tools:
                return "it has that tool only in Responses, which OpenAIResponses speaks"
        return lack

    async def find_window(self) -> None:
        """With `context_window="auto"`, ask the server for the window, unless that is known already.

        It stays `None` while the server is down, or has yet to load the model.
        """
        if not self._seeks_window:
            return
        from agentrt.providers.windows import served_window

        if window := await served_window(self.host, self.name, self._connection.get_json):
            self.context_window = window
            self._seeks_window = False

    def _unknown_window(self, reason: str) -> ConfigError:
        return ConfigError(f'context_window="auto" found no window for {self.name}: {reason}. Give a number of tokens')

    async def complete(self, request: Request, sink: Sink) -> Response:
        """Make one attempt, push its deltas to `sink`, and return the whole reply.

        Raises:
            ContextOverflow: The prompt does not fit the model's window.
            ModelError: Any other failure. Its `adaptation` is set if a changed request might be accepted.
        """
        sink.sent = False  # Until there is a connection.
        target = self._target_for(request.adaptations)
        encoded = self._encoded(request, target, sink)
        decoder = self._decoder(encoded.request, target, sink, encoded.answer_tool)
        decoder.asked_format = request.response_format
        try:
            response = await self._connection.exchange(encoded.url, encoded.beta, encoded.body, decoder, sink)
            if target.profile.cuts_long_prompts:
                from agentrt.providers import ollama  # Its patterns take milliseconds to compile.

                await ollama.refuse_cut_prompt(encoded.request, response, self.name, self._connection.get_json)
        except ModelError as error:
            error.usage = decoder.usage_so_far()
            if isinstance(error, ContextOverflow):
                error.context_window = target.profile.context_window
            elif error.status in (400, 422) and not (error.prompt_refused or error.bad_call or error.retryable):
                error.adaptation = self._adaptation(error, request, encoded, sink)
            error.args = (self._presentable(error, encoded.url),)
            raise
        except CancelledError:
            if decoder.has_traces:
                of_web, of_files = decoder.searches()
                sink.searched = Usage(searches=of_web, file_searches=of_files)
            raise
        if request.adaptations:
            adaptations.remember(self.account, request.adaptations)
        if self._seeks_window:  # The server has now shown that it is up, and has loaded the model.
            await self.find_window()
            if self._seeks_window:
                raise self._unknown_window(f"its profile has none, and {self.server} does not say")
        return self._priced(response, decoder.service_tier)

    @abstractmethod
    def _path(self, streamed: bool) -> str:
        """What follows `base_url` in the URL of a request."""

    def _beta(self, request: Request, profile: Profile) -> str | None:
        """The features that a request must name in `anthropic-beta`."""
        return None

    def _streams(self, request: Request, profile: Profile, sink: Sink) -> bool:
        """A stream costs many times the CPU of the same reply in one piece, so it needs a reason."""
        return sink.wanted or request.reasons or (request.max_tokens or 0) > PLAIN_REPLY_TOKENS

    def _target_for(self, changes: tuple[Adaptation, ...]) -> Target:
        """The model's own target, with what has been learned of it and these changes."""
        facts = adaptations.learned(self.account)
        if not facts and not changes:
            return self._target
        facts = dict(facts or {})
        for adaptation in changes:
            facts |= adaptation.facts
        facts = {name: value for name, value in facts.items() if name not in self._own_facts}
        if facts != self._adapted.changed:
            self._adapted = self._target.with_facts(facts)
        return self._adapted

    def _encoded(self, request: Request, target: Target, sink: Sink) -> _Encoded:
        profile = target.profile
        if request.tool_choice == "required" and profile.forced_calls == "refused":
            raise ModelError(f"{self.name} cannot be made to call a tool; nothing was sent")
        streamed = self._stream if self._stream is not None else profile.stream
        if streamed is None:
            streamed = self._streams(request, profile, sink)
        request, answer_tool = answers.for_host(request, profile)
        body = self._encode(request, target, streamed)
        url = self._url(streamed, request.thinking is not None or request.effort is not None)
        return _Encoded(request, target, answer_tool, url, self._beta(request, profile), body)

    def _url(self, streamed: bool, sets_reasoning: bool) -> str:
        key = streamed, sets_reasoning
        if key not in self._urls:
            self._urls[key] = self._endpoint.url_of(self._path(streamed), sets_reasoning)
        return self._urls[key]

    def _adaptation(self, error: ModelError, request: Request, sent: _Encoded, sink: Sink) -> Adaptation | None:
        """The first change that the refusal suggests, that is new, and that makes a different request."""
        said = without_name(str(error).partition(": ")[2][:_LONGEST_ERROR], self.name)
        refusal = adaptations.Refusal(said, request, sent.target.profile)
        for adaptation in adaptations.candidates(refusal):
            if adaptation not in request.adaptations:
                other = self._encoded(request, self._target_for((*request.adaptations, adaptation)), sink)
                if other.on_the_wire() != sent.on_the_wire():
                    return adaptation
        return None

    def _listed_prices(self) -> ListedPrices | None:
        """The list prices in the service tier that `extra_body` asks for, so that a budget reserves enough."""
        prices = listed_prices(self.host or "", self.name, self.profile)
        if prices is None:
            return None
        extra = self._target.extra_body
        if extra.get("speed") == "fast":
            return prices.in_tier(FAST_MODE)
        return prices.in_tier(extra.get("service_tier") or extra.get("serviceTier"))

    def _priced(self, response: Response, tier: object) -> Response:
        """The reply, with its cost set if the host served it in another tier than the one that was asked for."""
        prices = self.prices
        if response.cost_usd or tier is None or not isinstance(prices, ListedPrices):
            return response
        served = prices.in_tier(tier)
        if served.tier == prices.tier or not response.usage.input_tokens:
            return response
        return evolve(response, cost_usd=served(response.usage))

    def _presentable(self, error: ModelError, url: str) -> str:
        """One bounded line, with no secret and no control character: the provider wrote part of it."""
        message = str(error)
        if error.status in (404, 405):
            message = message.replace(": ", f" for {URL(url).path}: ", 1)
        elif error.status in (401, 403) and not self._headers.has_credential:
            message += "; no key was sent: pass api_key=, as a key from the environment goes only to its own host"
        message = self._headers.without_secrets(message)[:_LONGEST_ERROR]
        return re.sub(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", message)

    def _extra_body(self, extra: Mapping[str, Any]) -> dict[str, Any]:
        if taken := extra.keys() & {*self._arrays, "stream"}:
            raise ConfigError(f"extra_body cannot set {min(taken)!r}, which the runtime fills in")
        try:
            dumps(extra)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"extra_body must be JSON: {error}") from None
        return dict(extra)
