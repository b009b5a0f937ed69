"""OpenAI's Responses API, with nothing stored on the server."""

from agentrt.providers.http import HttpModel
from agentrt.providers.responses.decode import ResponsesDecoder
from agentrt.providers.responses.encode import encode


class OpenAIResponses(HttpModel):
    """`base_url` is all that stands before `/responses`."""

    _dialect = "responses"
    _default_host = "openai"
    _encode = staticmethod(encode)
    _decoder = ResponsesDecoder
    _arrays = ("input", "tools")

    def _path(self, streamed: bool) -> str:
        return "/responses"
