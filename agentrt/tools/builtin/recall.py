"""The `recall` tool."""

from __future__ import annotations

import re
from itertools import islice

from agentrt._util.jsonio import dumps
from agentrt.context.tool import ToolContext
from agentrt.core.messages import Message, Response
from agentrt.core.tool import ToolError
from agentrt.tools.function import tool

_MOST_MATCHES = 6
_MOST_WORDS = 12
_AROUND = 120
_PAGE = 2000


@tool(idempotent=True)
async def recall(ctx: ToolContext, query: str = "", message: int | None = None, offset: int = 0) -> str:
    """Get back exact details of summarised messages: search by query, or else read a message by its number."""
    hidden = ctx.run.transcript.hidden_messages
    if not hidden:
        return "Nothing is hidden: the whole conversation is still shown."
    if message is None or query.strip():  # Small models fill in every argument.
        return _search(hidden, query)
    if not 1 <= message <= len(hidden):
        raise ToolError(f"The messages are numbered from 1 to {len(hidden)}.")
    text, start = _text(hidden[message - 1]), max(0, offset)
    more = f"\n[It goes on at offset {start + _PAGE}.]" if len(text) > start + _PAGE else ""
    return f"Message {message} ({hidden[message - 1].role}): {text[start : start + _PAGE]}{more}"


def _text(message: Message) -> str:
    calls = message.tool_calls if isinstance(message, Response) else ()
    return "\n".join([message.text, *(f"{call.name} {dumps(call.arguments).decode()}" for call in calls)]).strip()


def _search(hidden: list[Message], query: str) -> str:
    """Messages with the whole query come first, then those with the rarest of its words."""
    terms = [
        re.compile(re.escape(term), re.IGNORECASE)
        for term in dict.fromkeys([query.strip(), *query.split()[:_MOST_WORDS]])
    ]
    texts = {number: _text(m) for number, m in enumerate(hidden, 1) if not (m.role == "tool" and m.name == "recall")}
    found = [{number: hit.start() for number, text in texts.items() if (hit := term.search(text))} for term in terms]
    found[1:] = sorted(found[1:], key=len)
    scores = {number: sum(1 / len(hits) for hits in found if number in hits) for number in texts}
    lines = []
    for number in islice(sorted(filter(scores.get, scores), key=lambda n: (-scores[n], -n)), _MOST_MATCHES):
        start = max(0, next(hits[number] for hits in found if number in hits) - _AROUND)
        excerpt = texts[number][start : start + 2 * _AROUND]
        lines.append(f"Message {number} ({hidden[number - 1].role}), offset {start}: {excerpt}")
    return "\n".join(lines) or f"No match. The messages are numbered from 1 to {len(hidden)}."
