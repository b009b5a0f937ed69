"""Anthropic's Messages API."""

from urllib.parse import quote

from agentrt.core.request import Request, Sink
from agentrt.providers.anthropic.decode import AnthropicDecoder
from agentrt.providers.anthropic.encode import encode
from agentrt.providers.http import HttpModel
from agentrt.providers.profile import Profile
from agentrt.providers.reasoning import reasoning_for

_BINDING_CONTROLS = "thinking-binding-controls-2026-08-01"


class Anthropic(HttpModel):
    """A model that speaks Anthropic's Messages API.

    ```python
    from agentrt import Agent
    from agentrt.providers import Anthropic

    agent = Agent(Anthropic("claude-sonnet-5-5", idle_timeout_s=60))
    ```

    Args:
        name: The model's name on its host.
        host: The host whose URL, key and profile to use, such as `"llamacpp"`. By default it is `"anthropic"` or, with
            a `base_url`, the host whose public server that is on, if any.
        base_url: All that stands before `/messages`. By default it is the host's.
        api_key: A key, or an async function that gives a bearer token for each request. By default it comes from the
            host's environment variable, whose key is sent only to that host.
        auth: An `httpx.Auth`, in place of `api_key`.
        profile: Fields of `Profile`, which replace those from the table of profiles.
        context_window: In tokens, or `"auto"`. Setting it turns compaction on.
        prices: What tokens cost. By default, a public host's list prices, if the `prices` extra is installed.
        stream: Forces streaming on or off. By default a request streams if its deltas are read or it may take long.
        first_token_timeout_s: Seconds until the model must produce something. 300 by default.
        idle_timeout_s: Seconds allowed between pieces of a reply. 120 by default.
        temperature: The sampling temperature. By default none is sent.
        headers: Added to the default headers, or in place of those with the same name.
        extra_body: Merged into the request's JSON at every depth. A value of `None` removes a field.
        http_client: Your own `httpx.AsyncClient`. It is never closed for you.

    Raises:
        ConfigError: An option is unknown or invalid, or the host needs a key or a URL and has none.
    """

    _dialect = "anthropic"
    _default_host = "anthropic"
    _encode = staticmethod(encode)
    _decoder = AnthropicDecoder
    _arrays = ("messages", "tools")
    _key_header = "x-api-key"
    _dialect_headers = (("anthropic-version", "2023-06-01"),)

    def _path(self, streamed: bool) -> str:
        if self.profile.vertex_version is None:
            return "/messages"
        name = quote(self.name.rpartition("/")[2], safe="@")
        method = "streamRawPredict" if streamed else "rawPredict"
        return f"/models/{name}:{method}"

    def _beta(self, request: Request, profile: Profile) -> str | None:
        beta = _BINDING_CONTROLS if profile.stale_thinking == "dropped" else None
        if not request.hosted_tools:
            return beta
        from agentrt.providers.hosted_forms import anthropic_betas

        return ",".join(filter(None, [beta, *anthropic_betas(request, profile)])) or None

    def _streams(self, request: Request, profile: Profile, sink: Sink) -> bool:
        """Anthropic wants a stream when a reply may take minutes, as one with room to think may."""
        has_room_to_think = request.max_tokens is None and reasoning_for(request, profile).happens
        return has_room_to_think or super()._streams(request, profile, sink)
