"""The `recall` tool."""

from __future__ import annotations

import asyncio

from agentrt._util.jsonio import dumps
from agentrt.context.tool import ToolContext
from agentrt.core.messages import Message, Response, ToolResult
from agentrt.core.tool import ToolError
from agentrt.history.excerpts import folded, matches_in, page_of, terms_of
from agentrt.tools.function import tool

_MOST_MATCHES = 6
_PAGE = 2000
"""How many characters one call reads of a message that a compaction has hidden."""


@tool(idempotent=True, max_result_chars=None)
async def recall(ctx: ToolContext, query: str = "", message: int | None = None, offset: int = 0) -> str:
    """Get exact details of shortened or summarised messages: search by query, or else read a message by its number."""
    await ctx.run.transcript.load()
    hidden = list(ctx.run.transcript.hidden_messages)
    if not hidden:
        return "Nothing is hidden: the whole conversation is still shown."
    limit = ctx.run.result_limit()
    if message is None or query.strip():  # Small models fill in every argument.
        return await asyncio.to_thread(_search, hidden, terms_of(query), message, max(0, offset), limit)
    if not 1 <= message <= len(hidden):
        raise ToolError(f"The messages are numbered from 1 to {len(hidden)}.")
    return _read(hidden[message - 1], message, offset, limit)


def _read(message: Message, number: int, offset: int, limit: int | None) -> str:
    text = _text(message)
    if offset > len(text):
        raise ToolError(f"Message {number} has only {len(text)} characters.")
    size = _large_limit(message) or _PAGE
    start, end = page_of(text, offset, min(size, limit or size))
    page = f"Message {number} ({message.role}): {text[start:end]}"
    if end < len(text):
        page += f"\n[It goes on at offset {end}: call recall(message={number}, offset={end}).]"
    return page


def _search(hidden: list[Message], terms: list[str], chosen: int | None, offset: int, limit: int | None) -> str:
    """Excerpts from the large result that was chosen or, if it has none, from the messages that match best."""
    lines = []
    if chosen is not None and 1 <= chosen <= len(hidden) and _large_limit(hidden[chosen - 1]):
        lines = _excerpts(hidden[chosen - 1], chosen, terms, offset, _most_matches(limit))
        if offset and not lines:
            return f"No match in message {chosen} after offset {offset}."
    if not lines:
        for number in _best_first(hidden, terms):
            if (room := _most_matches(limit) - len(lines)) <= 0:
                break
            lines += _excerpts(hidden[number - 1], number, terms, 0, room)
    return "\n".join(lines) or f"No match. The messages are numbered from 1 to {len(hidden)}."


def _most_matches(limit: int | None) -> int:
    """As many as a small limit has room for, at about 400 characters each."""
    return _MOST_MATCHES if limit is None else max(2, min(_MOST_MATCHES, limit // 400))


def _best_first(hidden: list[Message], terms: list[str]) -> list[int]:
    """The numbers of the messages that match. Each term adds to a message's score, a rare one more."""
    holders: dict[str, list[int]] = {term: [] for term in terms}
    for number, message in enumerate(hidden, 1):
        if message.role == "tool" and message.name == "recall":
            continue
        text = folded(_text(message))
        for term in terms:
            if term in text:
                holders[term].append(number)
    scores: dict[int, float] = {}
    for numbers in holders.values():
        for number in numbers:
            scores[number] = scores.get(number, 0) + 1 / len(numbers)
    return sorted(scores, key=lambda number: (scores[number], number), reverse=True)


def _excerpts(message: Message, number: int, terms: list[str], offset: int, most: int) -> list[str]:
    """A line for each of at most `most` matches of a large result, or for the best match of another message."""
    text = _text(message)
    searched = folded(text)
    is_large = _large_limit(message) is not None
    spans = matches_in(searched, terms, offset, most if is_large else 1)
    lines = [f"Message {number} ({message.role}), offset {start}: {text[start:end]}" for start, end in spans]
    if is_large and spans:
        following = searched.find(terms[0], max(offset, spans[-1].end - len(terms[0]) + 1))
        if terms[0] and following >= 0:
            count = searched.count(terms[0], following)
            lines[-1] += f"\n[{count} more: repeat the query with message={number}, offset={following}.]"
    return lines


def _large_limit(message: Message) -> int | None:
    """The limit that the message passed, if it is a large result."""
    if isinstance(message, ToolResult) and message.preview is not None:
        return message.preview.limit
    return None


def _text(message: Message) -> str:
    if not isinstance(message, Response):
        return message.text
    call_lines = [f"{call.name} {dumps(call.arguments).decode()}" for call in message.tool_calls]
    return "\n".join([message.text, *call_lines]).strip()
