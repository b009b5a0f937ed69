"""The `recall` tool."""

from __future__ import annotations

import re

from agentrt._util.jsonio import dumps
from agentrt.context.tool import ToolContext
from agentrt.core.messages import Message, Response
from agentrt.core.tool import ToolError
from agentrt.tools.function import tool

_MOST_MATCHES = 6
_MOST_WORDS = 12
_AROUND = 120
"""How many characters an excerpt has on each side of the start of its match."""
_PAGE = 2000
"""How many characters of a message one call reads."""


@tool(idempotent=True)
async def recall(ctx: ToolContext, query: str = "", message: int | None = None, offset: int = 0) -> str:
    """Get back exact details of summarised messages: search by query, or else read a message by its number."""
    await ctx.run.transcript.load()
    hidden = ctx.run.transcript.hidden_messages
    if not hidden:
        return "Nothing is hidden: the whole conversation is still shown."
    if message is None or query.strip():  # Small models fill in every argument.
        return _search(hidden, query)
    if not 1 <= message <= len(hidden):
        raise ToolError(f"The messages are numbered from 1 to {len(hidden)}.")
    chosen = hidden[message - 1]
    text = _text(chosen)
    start = max(0, offset)
    end = start + _PAGE
    page = f"Message {message} ({chosen.role}): {text[start:end]}"
    if len(text) > end:
        page += f"\n[It goes on at offset {end}.]"
    return page


def _text(message: Message) -> str:
    calls = message.tool_calls if isinstance(message, Response) else ()
    call_lines = [f"{call.name} {dumps(call.arguments).decode()}" for call in calls]
    return "\n".join([message.text, *call_lines]).strip()


def _search(hidden: list[Message], query: str) -> str:
    """Excerpts of the best matches. The phrase and each of its words add to a message's score, a rare one more."""
    texts = {number: _text(message) for number, message in enumerate(hidden, 1) if not _is_own_result(message)}
    phrase, *words = dict.fromkeys([query.strip(), *query.split()[:_MOST_WORDS]])
    rarest_first = sorted((_positions(word, texts) for word in words), key=len)
    found = [_positions(phrase, texts), *rarest_first]
    scores = {number: sum(1 / len(hits) for hits in found if number in hits) for number in texts}
    matches = [number for number in texts if scores[number]]
    matches.sort(key=lambda number: (scores[number], number), reverse=True)
    lines = []
    for number in matches[:_MOST_MATCHES]:
        position = next(hits[number] for hits in found if number in hits)
        start = max(0, position - _AROUND)
        excerpt = texts[number][start : start + 2 * _AROUND]
        lines.append(f"Message {number} ({hidden[number - 1].role}), offset {start}: {excerpt}")
    return "\n".join(lines) or f"No match. The messages are numbered from 1 to {len(hidden)}."


def _is_own_result(message: Message) -> bool:
    return message.role == "tool" and message.name == "recall"


def _positions(term: str, texts: dict[int, str]) -> dict[int, int]:
    """Where `term` first stands in each text that has it, by the message's number."""
    pattern = re.compile(re.escape(term), re.IGNORECASE)
    return {number: hit.start() for number, text in texts.items() if (hit := pattern.search(text))}
