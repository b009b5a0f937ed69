"""Anthropic's Messages API."""

from agentrt.core.formats import ResponseFormat
from agentrt.providers.answers import is_closed
from agentrt.providers.anthropic.decode import AnthropicDecoder
from agentrt.providers.anthropic.encode import encode
from agentrt.providers.http import HttpModel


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
        return "/messages"

    def _can_express(self, form: ResponseFormat) -> bool:
        return form.schema is not None and is_closed(form.schema, all_required=False)
