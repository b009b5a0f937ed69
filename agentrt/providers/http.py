"""A model behind HTTP. A dialect adds a pure encoder and a pure decoder."""

from __future__ import annotations

import re
from abc import abstractmethod
from asyncio import CancelledError
from collections.abc import Hashable, Mapping
from functools import cached_property
from hashlib import sha256
from typing import Any, ClassVar, Unpack

from attrs import evolve
from yarl import URL

from agentrt._util.jsonio import dumps
from agentrt.core.errors import Adaptation, ConfigError, ContextOverflow, ModelError
from agentrt.core.hosted import Hosted
from agentrt.core.media import Media
from agentrt.core.messages import Response
from agentrt.core.prices import USUAL_SEARCH_PRICE, Prices
from agentrt.core.request import PLAIN_REPLY_TOKENS, THINKING_REPLY_TOKENS, Model, Request, Sink
from agentrt.core.usage import NO_USAGE, Usage
from agentrt.providers import adaptations, answers
from agentrt.providers.body import Body
from agentrt.providers.connection import Connection
from agentrt.providers.decoder import Decoder
from agentrt.providers.endpoint import host_at, locate
from agentrt.providers.failures import without_name
from agentrt.providers.headers import Headers
from agentrt.providers.hosts import HOSTS
from agentrt.providers.options import ModelOptions, checked_options
from agentrt.providers.outgoing import Outgoing
from agentrt.providers.profile import Dialect, Profile
from agentrt.providers.profiles import profile_for
from agentrt.providers.reasoning import reasoning_for, takes_temperature
from agentrt.providers.target import Target

_LONGEST_ERROR = 1200
_TOOL_FIELDS = frozenset({"web_search_options", "search_parameters", "enable_search", "plugins", "mcp_servers"})
"""The fields of `extra_body` that make a host run tools."""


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
            from agentrt.providers.listed_prices import listed_prices

            self.prices = listed_prices(self.host or "", name, self.profile, self._target.extra_body)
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
        from agentrt.providers.media import lack

        return lack(media, self.profile)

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
        outgoing = self._outgoing(request, target, sink)
        try:
            response = await self._connection.exchange(outgoing, sink)
            if target.profile.cuts_long_prompts:
                from agentrt.providers import ollama  # Its patterns take milliseconds to compile.

                await ollama.refuse_cut_prompt(outgoing.request, response, self.name, self._connection.get_json)
        except ModelError as error:
            error.usage = NO_USAGE if outgoing.decoder is None else outgoing.decoder.usage_so_far()
            if isinstance(error, ContextOverflow):
                error.context_window = target.profile.context_window
            elif error.status in (400, 422) and not (error.prompt_refused or error.bad_call or error.retryable):
                error.adaptation = self._adaptation(error, request, outgoing, sink)
            error.args = (self._presentable(error, outgoing.url),)
            raise
        except CancelledError:
            if outgoing.decoder is not None and outgoing.decoder.has_traces:
                of_web, of_files = outgoing.decoder.searches()
                sink.searched = Usage(searches=of_web, file_searches=of_files)
            raise
        if request.adaptations:
            adaptations.remember(self.account, request.adaptations)
        if self._seeks_window:  # The server has now shown that it is up, and has loaded the model.
            await self.find_window()
            if self._seeks_window:
                raise self._unknown_window(f"its profile has none, and {self.server} does not say")
        assert outgoing.decoder is not None
        return self._priced(response, outgoing.decoder.service_tier)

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

    def _outgoing(self, request: Request, target: Target, sink: Sink) -> Outgoing:
        profile = target.profile
        if request.tool_choice == "required" and profile.forced_calls == "refused":
            raise ModelError(f"{self.name} cannot be made to call a tool; nothing was sent")
        streamed = self._stream if self._stream is not None else profile.stream
        if streamed is None:
            streamed = self._streams(request, profile, sink)
        asked_format = request.response_format
        request, answer_tool = answers.for_host(request, profile)
        body = self._encode(request, target, streamed)
        url = self._url(streamed, request.thinking is not None or request.effort is not None)
        beta = self._beta(request, profile)
        return Outgoing(request, target, answer_tool, asked_format, url, beta, body, self._decoder)

    def _url(self, streamed: bool, sets_reasoning: bool) -> str:
        key = streamed, sets_reasoning
        if key not in self._urls:
            self._urls[key] = self._endpoint.url_of(self._path(streamed), sets_reasoning)
        return self._urls[key]

    def _adaptation(self, error: ModelError, request: Request, sent: Outgoing, sink: Sink) -> Adaptation | None:
        """The first change that the refusal suggests, that is new, and that makes a different request."""
        from agentrt.providers import refusals

        said = without_name(str(error).partition(": ")[2][:_LONGEST_ERROR], self.name)
        refusal = refusals.Refusal(said, request, sent.target.profile)
        for adaptation in refusals.candidates(refusal):
            if adaptation not in request.adaptations:
                other = self._outgoing(request, self._target_for((*request.adaptations, adaptation)), sink)
                if other.on_the_wire() != sent.on_the_wire():
                    return adaptation
        return None

    def _priced(self, response: Response, tier: object) -> Response:
        """The reply, with its cost in the service tier that the host names, if the model has list prices."""
        if tier is None or self.prices is None:
            return response
        from agentrt.providers.listed_prices import ListedPrices

        if isinstance(self.prices, ListedPrices):
            return self.prices.repriced(response, tier)
        return response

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
