"""Text that is safe to print. Whatever a model, tool, file or store wrote passes through here."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterable, Sequence

from agentrt import Citation, Usage
from agentrt.entries import Spend
from agentrt.events import ModelCompleted

# Controls but tab and newline, line separators, marks that reorder text, and halves of surrogate pairs.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A terminal makes a link of what looks like one, whatever its scheme.
_SCHEME = re.compile(r":(?=/)|(?<=mailto):|(?<=news):|(?<=magnet):", re.IGNORECASE)
_LONGEST_TITLE = 100


def safe(text: str) -> str:
    """The text with each character that could control a terminal written as an escape."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int | None = None) -> str:
    """The text made safe, on one line, and cut after `limit` characters."""
    text = " ".join(text.split())
    if limit is not None and len(text) > limit:
        text = text[:limit] + "..."
    return safe(text)


def safe_json(line: str) -> str:
    """The same JSON value, with every character that cannot be seen written as an escape."""
    if line.isprintable():
        return line
    return "".join(map(_visible_in_json, line))


def _visible_in_json(character: str) -> str:
    return character if character.isprintable() else json.dumps(character)[1:-1]


def call_text(name: str, arguments: object) -> str:
    """A call on one line: the tool's name, and all its arguments as JSON."""
    return f"{one_line(name)} {safe_json(json.dumps(arguments, ensure_ascii=False, default=str))}"


def sources(citations: Iterable[Citation]) -> list[str]:
    """A line for each source, however often it is cited: its title, and its link if it has one."""
    lines: dict[str, str] = {}
    for citation in citations:
        title = _SCHEME.sub("[:]", one_line(citation.title or "", _LONGEST_TITLE))
        line = f"{title} {citation.link or ''}".strip() or "(untitled)"
        lines.setdefault(citation.link or line, line)
    return list(lines.values())


def tokens(usage: Usage) -> str:
    """Such as `1,200 in, 35 out`."""
    return f"{usage.input_tokens:,} in, {usage.output_tokens:,} out"


def cached(usage: Usage) -> str:
    """What follows `tokens` if any were cached, such as `, 900 cached`."""
    return f", {usage.cached_tokens:,} cached" if usage.cached_tokens else ""


def searches(usage: Usage) -> str:
    """What follows `tokens` if the host searched, such as `, 2 searches`."""
    text = ""
    for count, name in ((usage.searches, "search"), (usage.file_searches, "file search")):
        if count:
            text += f", 1 {name}" if count == 1 else f", {count:,} {name}es"
    return text


def money(cost_usd: float) -> str:
    """Dollars to four places, or to six for less than a cent."""
    return f"${cost_usd:,.6f}" if 0 < cost_usd < 0.01 else f"${cost_usd:,.4f}"


def summed(attempts: Sequence[Spend | ModelCompleted]) -> tuple[Usage, float | None]:
    """The tokens and the cost of them all. The cost is `None` if any tokens have no price."""
    usage = sum((attempt.usage for attempt in attempts), Usage())
    if any(attempt.cost_usd is None and attempt.usage != Usage() for attempt in attempts):
        return usage, None
    return usage, sum(attempt.cost_usd or 0 for attempt in attempts)


def totals(usage: Usage, cost_usd: float | None, seconds: float) -> str:
    """Tokens, cost and time on one line."""
    cost = "no price" if cost_usd is None else money(cost_usd)
    return f"{tokens(usage)}{cached(usage)}{searches(usage)}, {cost}, {seconds:,.1f} s"


def when(seconds: float) -> str:
    """Seconds since the epoch, as a local date and time."""
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))
