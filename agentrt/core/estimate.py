"""Token counts guessed from size, for when a provider has not said."""

import math

from agentrt.core.jsonio import dumps
from agentrt.core.media import Image, Media
from agentrt.core.messages import Message, Response
from agentrt.core.request import Request
from agentrt.core.tool import Tool
from agentrt.core.transcript import Transcript

BYTES_PER_TOKEN = 4
_TOKENS_PER_ITEM = 8
_TOKENS_PER_IMAGE = 1600
_PDF_BYTES_PER_TOKEN = 40
_TEMPLATE_TOKENS = 100
_TOOL_PREAMBLE_TOKENS = 600  # The most that hosts add to a prompt to explain tools.
_MARGIN = 1.5


def text_tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return -(-size // BYTES_PER_TOKEN)


def request_tokens(request: Request) -> int:
    """The whole request: system prompt, tool schemas and messages."""
    form = request.response_format
    return (
        text_tokens(request.system or "")
        + (_json_tokens(form.schema) if form and form.schema else 0)
        + sum([tool.memo.get("tokens") or _tool_tokens(tool) for tool in request.tools])
        + sum([message.memo.get("tokens") or message_tokens(message) for message in request.messages])
    )


def prompt_tokens(request: Request, transcript: Transcript, *, generous: bool = False) -> int:
    """The size that the provider last reported, and an estimate of what was added since.

    A `generous` estimate is for money, where too low is the worse mistake.
    """
    margin, anchored, added = _MARGIN if generous else 1, 0.0, 0
    if (reported := transcript.reported_usage) is not None:
        for message in reversed(request.messages):
            added += message_tokens(message)
            if isinstance(message, Response) and message.usage == reported:
                anchored = reported.input_tokens + added * margin
                break
    if anchored and transcript.run.turns:
        return math.ceil(anchored)
    # A new run may have other tools and another system prompt than the one that the report is from.
    whole = request_tokens(request)
    if anchored:  # Most hosts drop old reasoning, and the report already holds whatever they keep.
        whole -= sum(text_tokens(message.reasoning) for message in request.messages if isinstance(message, Response))
    preamble = generous * (_TEMPLATE_TOKENS + _TOOL_PREAMBLE_TOKENS * bool(request.tools or request.response_format))
    return math.ceil(max(anchored, whole) if anchored else whole * margin + preamble)


def message_tokens(message: Message) -> int:
    if "tokens" in message.memo:
        return int(message.memo["tokens"])
    if isinstance(message, Response):
        tokens = reply_tokens(message)
    else:
        tokens = text_tokens(message.text) + sum(map(_media_tokens, message.media))
    message.memo["tokens"] = _TOKENS_PER_ITEM + tokens
    return _TOKENS_PER_ITEM + tokens


def reply_tokens(reply: Response) -> int:
    calls = sum(_json_tokens([call.name, call.malformed or call.arguments]) for call in reply.tool_calls)
    return text_tokens(reply.text) + text_tokens(reply.reasoning) + calls


def _media_tokens(media: Media) -> int:
    return (
        _TOKENS_PER_IMAGE
        if isinstance(media, Image)
        else 2 * _TOKENS_PER_IMAGE + len(media.data or b"") // _PDF_BYTES_PER_TOKEN
    )


def _tool_tokens(tool: Tool) -> int:
    tokens = tool.memo["tokens"] = _json_tokens([tool.name, tool.description, tool.schema])
    return tokens


def _json_tokens(value: object) -> int:
    return _TOKENS_PER_ITEM + len(dumps(value)) // BYTES_PER_TOKEN
