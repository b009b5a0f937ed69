"""Token counts guessed from size, for when a provider has not said."""

import math
from collections.abc import Iterable

from agentrt._util.jsonio import dumps
from agentrt.core.media import Media, Recording
from agentrt.core.messages import Message, Response
from agentrt.core.request import Request
from agentrt.core.tool import Tool
from agentrt.core.usage import BYTES_PER_TOKEN, Usage
from agentrt.history.transcript import Transcript

_TOKENS_PER_ITEM = 8
_TEMPLATE_TOKENS = 100
_TOOL_PREAMBLE_TOKENS = 600  # The most that hosts add to a prompt to explain tools.
_MARGIN = 1.5


def text_tokens(text: str) -> int:
    """An estimate from the size of `text` in UTF-8, rounded up."""
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return (size + BYTES_PER_TOKEN - 1) // BYTES_PER_TOKEN


def request_tokens(request: Request) -> int:
    """An estimate of a request from its size alone: system prompt, response format, tools and messages."""
    tokens = text_tokens(request.system or "")
    form = request.response_format
    if form and form.schema:
        tokens += _json_tokens(form.schema)
    # The memos are read here to save a function call for each message of the history.
    tokens += sum([tool.memo.get("tokens") or _tool_tokens(tool) for tool in request.tools])
    tokens += sum([message.memo.get("tokens") or message_tokens(message) for message in request.messages])
    return tokens


def prompt_tokens(request: Request, transcript: Transcript, *, generous: bool = False) -> int:
    """The size that the provider last reported, and an estimate of what was added since.

    A `generous` estimate is for money, where too low is the worse mistake.
    """
    from_report = _from_report(request, transcript.reported_usage, generous)
    if from_report is None:
        if not generous:
            return request_tokens(request)
        preamble = _TEMPLATE_TOKENS
        if request.tools or request.response_format:
            preamble += _TOOL_PREAMBLE_TOKENS
        return _with_margin(request_tokens(request), request.messages) + preamble
    if transcript.run.turns:
        return from_report
    # A new run may have other tools and another system prompt than the one that the report is from.
    # Most hosts drop old reasoning, and the report already holds whatever they keep.
    reasoning = sum(text_tokens(message.reasoning) for message in request.messages if isinstance(message, Response))
    return max(from_report, request_tokens(request) - reasoning)


def _from_report(request: Request, reported: Usage | None, generous: bool) -> int | None:
    """The reported input, plus an estimate of its reply and all after it. `None` if that reply is not here."""
    if reported is None:
        return None
    added: list[Message] = []
    for message in reversed(request.messages):
        added.append(message)
        if isinstance(message, Response) and message.usage == reported:
            tokens = sum(map(message_tokens, added))
            if generous:
                tokens = _with_margin(tokens, added)
            return reported.input_tokens + tokens
    return None


def _with_margin(tokens: int, messages: Iterable[Message]) -> int:
    return math.ceil(tokens * _MARGIN) + sum(media.margin_tokens for media in _media_in(messages))


def audio_tokens(request: Request) -> int:
    """The most tokens of a prompt that may be billed as audio."""
    return sum(media.most_audio_tokens for media in _media_in(request.messages) if isinstance(media, Recording))


def generous_audio_tokens(request: Request) -> int:
    """The same with a margin, for money."""
    return math.ceil(audio_tokens(request) * _MARGIN)


def _media_in(messages: Iterable[Message]) -> list[Media]:
    with_parts = [each for each in messages if not isinstance(each, Response) and type(each.content) is tuple]
    return [media for message in with_parts for media in message.media]


def message_tokens(message: Message) -> int:
    """An estimate of what one message adds to a prompt, media included. It is kept in the message's `memo`."""
    if "tokens" in message.memo:
        return int(message.memo["tokens"])
    if isinstance(message, Response):
        tokens = reply_tokens(message) + _hosted_tokens(message)
    else:
        tokens = text_tokens(message.text)
    tokens += _TOKENS_PER_ITEM + sum(media.estimated_tokens for media in message.media)
    message.memo["tokens"] = tokens
    return tokens


def reply_tokens(reply: Response) -> int:
    """An estimate of what a model wrote: text, reasoning and calls."""
    calls = sum(_json_tokens([call.name, call.malformed or call.arguments]) for call in reply.tool_calls)
    return text_tokens(reply.text) + text_tokens(reply.reasoning) + calls


def _hosted_tokens(reply: Response) -> int:
    """The results of hosted calls go back with the reply. They cannot be more than the host has counted."""
    if reply.echo is None or not reply.has_hosted_blocks:
        return 0
    return min(_json_tokens([block.data for block in reply.echo.blocks]), reply.usage.input_tokens)


def _tool_tokens(tool: Tool) -> int:
    tokens = _json_tokens([tool.name, tool.description, tool.schema])
    tool.memo["tokens"] = tokens
    return tokens


def _json_tokens(value: object) -> int:
    return _TOKENS_PER_ITEM + len(dumps(value)) // BYTES_PER_TOKEN
