"""OpenAI's Chat Completions, which most other hosts speak too."""

from agentrt.providers.chat.decode import ChatDecoder
from agentrt.providers.chat.encode import encode
from agentrt.providers.http import HttpModel


class OpenAIChat(HttpModel):
    """`base_url` is all that stands before `/chat/completions`."""

    _dialect = "chat"
    _default_host = "openai"
    _encode = staticmethod(encode)
    _decoder = ChatDecoder
    _arrays = ("messages", "tools")

    def _path(self, streamed: bool) -> str:
        return "/chat/completions"
