"""Token counts guessed from size, for when a provider has not said."""

from agentrt.core.jsonio import dumps
from agentrt.core.messages import Message, Response
from agentrt.core.request import Request
from agentrt.core.tool import Tool

BYTES_PER_TOKEN = 3
_TOKENS_PER_ITEM = 8
_TOKENS_PER_MEDIA = 1600


def text_tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return -(-size // BYTES_PER_TOKEN)


def request_tokens(request: Request) -> int:
    """The whole request: system prompt, tool schemas and messages."""
    return (
        text_tokens(request.system or "")
        + sum([tool.memo.get("tokens") or _tool_tokens(tool) for tool in request.tools])
        + sum([message.memo.get("tokens") or message_tokens(message) for message in request.messages])
    )


def message_tokens(message: Message) -> int:
    if isinstance(message, Response):
        tokens = reply_tokens(message)
    else:
        tokens = text_tokens(message.text) + _TOKENS_PER_MEDIA * len(message.media)
    message.memo["tokens"] = _TOKENS_PER_ITEM + tokens
    return _TOKENS_PER_ITEM + tokens


def reply_tokens(reply: Response) -> int:
    calls = sum(_json_tokens([call.name, call.malformed or call.arguments]) for call in reply.tool_calls)
    return text_tokens(reply.text) + text_tokens(reply.reasoning) + calls


def _tool_tokens(tool: Tool) -> int:
    tokens = tool.memo["tokens"] = _json_tokens([tool.name, tool.description, tool.schema])
    return tokens


def _json_tokens(value: object) -> int:
    return _TOKENS_PER_ITEM + len(dumps(value)) // BYTES_PER_TOKEN
