"""The `recall` tool."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence

from attrs import evolve

from agentrt._util.jsonio import dumps
from agentrt.context.run import RunContext
from agentrt.context.tool import ToolContext
from agentrt.core.messages import Message, Response, ToolResult
from agentrt.core.tool import ToolError
from agentrt.history.excerpts import folded, matches_in, page_of, terms_of
from agentrt.history.transcript import Transcript
from agentrt.tools.function import tool

_MOST_MATCHES = 6
_PAGE = 2000
"""How many characters one call reads of a message that a compaction has hidden."""
_HEADING = re.compile(r"^Message (\d{1,9}) \(tool\)", re.MULTILINE)
"""What stands before each page or excerpt of a result."""


@tool(idempotent=True, max_result_chars=None)
async def recall(ctx: ToolContext, query: str = "", message: int | None = None, offset: int = 0) -> str:
    """Get exact details of shortened or summarised messages: search by query, or else read a message by its number."""
    await ctx.run.transcript.load()
    hidden = _readable(ctx.run)
    if not hidden:
        return "Nothing is hidden: the whole conversation is still shown."
    limit = ctx.run.result_limit()
    if message is None or query.strip():  # Small models fill in every argument.
        return await asyncio.to_thread(_search, hidden, terms_of(query), message, max(0, offset), limit)
    if message not in hidden:
        raise ToolError(f"Message {message} cannot be read. {_numbering(hidden)}")
    return _read(hidden[message], message, offset, limit)


added_recall = evolve(recall)
"""The `recall` that a run adds by itself. It reads only large results, since the application did not ask for it."""


def source_of(result: ToolResult, transcript: Transcript) -> str | None:
    """The name of the tool whose results this result of `recall` was read from. `None` unless there is just one."""
    hidden = transcript.hidden_messages
    newest = len(hidden)
    while result.name == recall.name:  # It may have read an earlier page, which a compaction had hidden.
        found = _HEADING.match(result.text)
        if found is None or not 0 < int(found[1]) <= newest:
            return None
        newest = int(found[1]) - 1
        source = hidden[newest]
        if not isinstance(source, ToolResult):
            return None
        # A search keeps other tools' results away from a large one, and a page is of one message.
        may_be_mixed = source.preview is None and result.text.startswith(", offset", found.end())
        if may_be_mixed and _tools_quoted(result, hidden) != {source.name}:
            return None
        result = source
    return result.name


def _tools_quoted(excerpts: ToolResult, hidden: Sequence[Message]) -> set[str]:
    numbers = map(int, _HEADING.findall(excerpts.text))
    quoted = [hidden[number - 1] for number in numbers if 0 < number <= len(hidden)]
    return {message.name for message in quoted if isinstance(message, ToolResult)}


def _readable(run: RunContext) -> dict[int, Message]:
    """By number, the hidden messages that the model may read."""
    transcript = run.transcript
    reads_compacted = not any(each is added_recall for each in run.tools)
    return {
        number: message
        for number, message in enumerate(transcript.hidden_messages, 1)
        if transcript.is_previewed(message) or (reads_compacted and _large_limit(message) is None)
    }


def _numbering(hidden: dict[int, Message]) -> str:
    return f"The messages are numbered from {min(hidden)} to {max(hidden)}."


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


def _search(hidden: dict[int, Message], terms: list[str], chosen: int | None, offset: int, limit: int | None) -> str:
    """Excerpts from the large result that was chosen or, if it has none, from the messages that match best."""
    lines = []
    if chosen in hidden and _large_limit(hidden[chosen]):
        lines = _excerpts(hidden[chosen], chosen, terms, offset, _most_matches(limit))
        if offset and not lines:
            return f"No match in message {chosen} after offset {offset}."
    if not lines:
        numbers, others = _now_and_later(hidden, _best_first(hidden, terms))
        for number in numbers:
            if (room := _most_matches(limit) - len(lines)) > 0:
                lines += _excerpts(hidden[number], number, terms, 0, room)
        if others:
            choices = " or ".join(f"message={number}" for number in others[:_MOST_MATCHES])
            lines.append(f"[Others match too: repeat the query with {choices}.]")
    return "\n".join(lines) or f"No match. {_numbering(hidden)}"


def _now_and_later(hidden: dict[int, Message], numbers: list[int]) -> tuple[list[int], list[int]]:
    """The matches to show, and the large results that the model must ask for by number.

    Layers get a large result's excerpts under the name of its tool, so those cannot stand beside another tool's.
    """
    if not numbers:
        return [], []
    name = _large_tool(hidden[numbers[0]])
    now = [number for number in numbers if _large_tool(hidden[number]) in (None, name)][:_MOST_MATCHES]
    if any(isinstance(message := hidden[number], ToolResult) and message.name != name for number in now):
        name = None
        now = [number for number in numbers if _large_tool(hidden[number]) is None]
    return now, [number for number in numbers if _large_tool(hidden[number]) not in (None, name)]


def _most_matches(limit: int | None) -> int:
    """As many as a small limit has room for, at about 400 characters each."""
    return _MOST_MATCHES if limit is None else max(2, min(_MOST_MATCHES, limit // 400))


def _best_first(hidden: dict[int, Message], terms: list[str]) -> list[int]:
    """The numbers of the messages that match. Each term adds to a message's score, a rare one more."""
    holders: dict[str, list[int]] = {term: [] for term in terms}
    for number, message in hidden.items():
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


def _large_tool(message: Message) -> str | None:
    """The name of the tool that gave the message, if it is a large result."""
    if isinstance(message, ToolResult) and message.preview is not None:
        return message.name
    return None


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
