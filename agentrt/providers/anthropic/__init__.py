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
    """`base_url` is all that stands before `/messages`."""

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
        return f"/models/{name}:" + ("streamRawPredict" if streamed else "rawPredict")

    def _beta(self, profile: Profile) -> str | None:
        return _BINDING_CONTROLS if profile.stale_thinking == "dropped" else None

    def _streams(self, request: Request, profile: Profile, sink: Sink) -> bool:
        """Anthropic wants a stream when a reply may take minutes, as one with room to think may."""
        has_room_to_think = request.max_tokens is None and reasoning_for(request, profile).happens
        return has_room_to_think or super()._streams(request, profile, sink)
