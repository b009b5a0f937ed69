"""Noticing that Ollama cut a prompt. It answers 200 all the same, so its count of prompt tokens is the only sign.

Ollama makes a prompt fit its window in two steps:

1. It drops the oldest messages, each one whole, but keeps the system prompt and the newest message.
   The count is then anything up to the window.
2. If that is still too long, it drops tokens from the start. The count is then exactly the window.

A prompt that fits must never be refused. So the count is compared with the fewest tokens that the prompt can hold,
and not with the usual estimate from its size, which is several times too high for text such as padded tables.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from agentrt._util.jsonio import dumps
from agentrt.core.errors import ContextOverflow
from agentrt.core.media import Document
from agentrt.core.messages import Message, Note, Response, ToolResult, UserMessage
from agentrt.core.request import Request

GetJson = Callable[[str], Awaitable[Any]]
"""Fetches a path from the model's server, and gives its parsed JSON, or `None` on any failure."""

_SMALLEST_WINDOW = 500  # Nobody serves less, so a smaller prompt is not worth asking the server about.
_SMALLEST_DEFAULT_WINDOW = 2048
_LEAST_MARKUP_TOKENS = 3  # What a chat template adds for a reply and the message before it.
_MOST_MARKUP_TOKENS = 64  # What it adds for one message or one tool call.
_NEARLY_FULL = 0.9  # Of the window.
_FAMILIES_THAT_HIDE_TOOLS = ("llama", "mistral")  # Their templates list tools only while the user's message is last.

_HAN = r"\u3400-\u9fff"
_UNSPACED = rf"\u0e00-\u0eff\u3040-\u30ff{_HAN}"  # Thai, Lao, Japanese and Chinese put no space between words.
_LETTER = rf"[^\s\x00-@\[-`{{-\xbf\u2000-\u2bff\u3000-\u303f{_UNSPACED}]"
_PUNCTUATION = r"[!-/:-@\[-`{-~]"

# Tokenizers split text at about these boundaries before they merge anything, so each piece takes a token or more.
# White space and other symbols count for nothing, as one token can hold a long run of them.
_PIECE = re.compile(
    rf"""
      {_PUNCTUATION}? {_LETTER}{{1,32}} (?:['\u2019][a-z]{{1,2}}\b)?  # A word, as in `.name` or `don't`.
    | [0-9]{{1,3}}
    | {_PUNCTUATION}+
    | ([{_UNSPACED}]) \1{{3,}}                                        # One character, repeated.
    | [{_HAN}]{{3}}
    | [{_UNSPACED}]{{6}}
    """,
    re.VERBOSE,
)

_LEAST_KEY = "ollama least tokens"
_COUNT_KEY = "ollama count"


class _Loaded(NamedTuple):
    """What `/api/ps` says about a model."""

    window: int | None = None
    """The context window that it was loaded with, in tokens, if that is known."""
    keeps_tools: bool = False
    """Its template is expected to show the tools in every prompt."""


class _Prompt(NamedTuple):
    least_tokens: int
    """The fewest tokens that it can hold."""
    fingerprint: int
    """Tells whether a later prompt starts with this one."""


class _Counted(NamedTuple):
    """Ollama's own count for an earlier prompt. Without one, the text and the stored usage are used in its place."""

    fingerprint: int
    tokens: int


async def refuse_cut_prompt(request: Request, response: Response, name: str, get_json: GetJson) -> None:
    """Raise `ContextOverflow` if the model `name` wrote `response` from only a part of `request`."""
    count = response.usage.input_tokens
    if not count or not request.messages:
        return
    prompt = _measure(request, name, keeps_tools=True)
    if max(count, prompt.least_tokens) >= _SMALLEST_WINDOW:
        loaded = _find(name, await get_json("/api/ps"))
        if loaded.window is not None and count > loaded.window:
            loaded = _Loaded()  # It is not the window that this request had: the model was loaded again since.
        if not loaded.keeps_tools:
            prompt = _measure(request, name, keeps_tools=False)
        if _was_cut(request, name, count, prompt.least_tokens, loaded.window):
            raise ContextOverflow(_explanation(name, count, loaded.window))
    request.messages[-1].memo[_COUNT_KEY] = _Counted(prompt.fingerprint, count)


def _was_cut(request: Request, name: str, count: int, least_tokens: int, window: int | None) -> bool:
    if window is None:
        return least_tokens > max(2 * count, _SMALLEST_DEFAULT_WINDOW)
    if count == window or least_tokens > window:
        return True
    if count >= _NEARLY_FULL * window and _tokens_by_stored_usage(request, name) > window:
        return True
    if count >= least_tokens:
        return False
    # Something is missing. The window is to blame only if one more message could have overfilled it.
    return any(_could_exceed(message, window - count) for message in request.messages[:-1])


def _explanation(name: str, count: int, window: int | None) -> str:
    size = "" if window is None else f" of {window:,} tokens"
    return (
        f"the prompt does not fit Ollama's window{size} for {name}, so Ollama cut it to {count:,} tokens. "
        "To raise the window, restart `ollama serve` with a larger OLLAMA_CONTEXT_LENGTH, "
        "or create the model with a larger `PARAMETER num_ctx` in its Modelfile, which wins over that variable."
    )


def loaded_window(name: str, listing: Any) -> int | None:
    """The window that the reply of `/api/ps` gives the model, if it is loaded."""
    return _find(name, listing).window


def _find(name: str, listing: Any) -> _Loaded:
    """Look the model up in the reply of `/api/ps`, which lists the models that are loaded."""
    models = listing.get("models") if isinstance(listing, dict) else None
    if not isinstance(models, list):
        return _Loaded()
    for model in models:
        if not isinstance(model, dict):
            continue
        listed = model.get("name") or model.get("model")
        window = model.get("context_length")
        if _short_name(str(listed)) == _short_name(name) and isinstance(window, int) and window > 0:
            details = model.get("details")
            family = details.get("family") if isinstance(details, dict) else None
            return _Loaded(window, keeps_tools=not str(family).startswith(_FAMILIES_THAT_HIDE_TOOLS))
    return _Loaded()


def _short_name(name: str) -> str:
    """Ollama ignores a name's case, and has defaults for its registry, namespace and tag."""
    return name.lower().removeprefix("registry.ollama.ai/").removeprefix("library/").removesuffix(":latest")


def _measure(request: Request, name: str, *, keeps_tools: bool) -> _Prompt:
    """Add up the prompt. Where it starts with an earlier prompt, take Ollama's own count for that part.

    That count is kept on the earlier prompt's last message, with a fingerprint, since compaction or a change of
    instructions or tools may have shortened the prompt since.
    """
    tools = tuple((tool.name, tool.description, dumps(tool.schema)) for tool in request.tools)
    fingerprint = hash((name, request.system, tools, request.thinking, request.effort))
    least_tokens = _pieces(request.system or "")  # Tools count for nothing, as Ollama leaves out much of a schema.
    comparable = _comparable_ends(request, keeps_tools=keeps_tools)
    for index, message in enumerate(request.messages):
        own_tokens = _least_tokens(message)
        least_tokens += own_tokens
        media = 0 if isinstance(message, Response) else len(message.media)
        fingerprint = hash((fingerprint, message.text, own_tokens, media))
        counted: _Counted | None = message.memo.get(_COUNT_KEY)
        if counted is not None and counted.fingerprint == fingerprint and index in comparable:
            least_tokens = max(least_tokens, counted.tokens)
    return _Prompt(least_tokens, fingerprint)


def _tokens_by_stored_usage(request: Request, name: str) -> int:
    """For a conversation read from a store: the count at the start of its last turn, plus what was added. Else 0.

    A store keeps no fingerprint, so this is too high if the prompt was shortened since. Trust it only while the
    window is nearly full, which it is not after a compaction.
    """
    messages = request.messages
    if isinstance(messages[-1], ToolResult):
        return 0
    for index in range(len(messages) - 1, 0, -1):
        asked = messages[index - 1]
        reply = messages[index]
        if isinstance(reply, Response) and isinstance(asked, UserMessage | Note):
            if _COUNT_KEY in asked.memo or reply.model != name:
                return 0
            return reply.usage.input_tokens + sum(map(_least_tokens, messages[index:]))
    return 0


def _comparable_ends(request: Request, *, keeps_tools: bool) -> set[int]:
    """The messages at which an earlier prompt may have ended, if the template still shows all that it showed then.

    Templates show a tool loop's reasoning only until the user speaks again. Some hide the tools during the loop.
    """
    messages = request.messages
    spoken = {index for index, message in enumerate(messages) if isinstance(message, UserMessage | Note)}
    open_loop = set(range(max(spoken, default=-1) + 1, len(messages)))
    if open_loop and not keeps_tools:
        return open_loop
    return spoken | open_loop


def _least_tokens(message: Message) -> int:
    """Reasoning and images count for nothing, since the model may not be shown them."""
    if _LEAST_KEY not in message.memo:
        if isinstance(message, Response):
            answer = message.text.rpartition("</think>")[2]
            arguments = _values([call.arguments for call in message.tool_calls])
            message.memo[_LEAST_KEY] = _LEAST_MARKUP_TOKENS + _pieces(answer) + sum(map(_pieces, arguments))
        else:
            documents = [media.text or "" for media in message.media if isinstance(media, Document)]
            message.memo[_LEAST_KEY] = _pieces(message.text) + sum(map(_pieces, documents))
    return int(message.memo[_LEAST_KEY])


def _values(value: object) -> Iterator[str]:
    """The text in a JSON value, without the syntax, which each template writes in its own way."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _values(item)
    elif isinstance(value, str | int):
        yield str(value)


def _pieces(text: str) -> int:
    return len(_PIECE.findall(text))


def _could_exceed(message: Message, tokens: int) -> bool:
    """Whether the message could take more than so many tokens. At worst, each byte of text takes one."""
    most = _MOST_MARKUP_TOKENS + len(message.text.encode(errors="replace"))
    if isinstance(message, Response):
        most += len(message.reasoning.encode(errors="replace"))
        most += sum(_MOST_MARKUP_TOKENS + len(dumps(call.arguments)) for call in message.tool_calls)
    elif message.media:
        return True
    return most > tokens
