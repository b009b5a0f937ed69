"""Text that is safe to print. Whatever a model, tool, file or store wrote passes through here."""

from __future__ import annotations

import json
import re
import time

from agentrt import Usage

# Controls but tab and newline, line separators, marks that reorder text, and halves of surrogate pairs.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int | None = None) -> str:
    text = " ".join(text.split())
    return safe(text if limit is None or len(text) <= limit else text[:limit] + "...")


def safe_json(line: str) -> str:
    """The same JSON value, with every character that cannot be seen written as an escape."""
    if line.isprintable():
        return line
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in line)


def call_text(name: str, arguments: object) -> str:
    return f"{one_line(name)} {safe_json(json.dumps(arguments, ensure_ascii=False, default=str))}"


def tokens(usage: Usage) -> str:
    return f"{usage.input_tokens:,} in, {usage.output_tokens:,} out"


def cached(usage: Usage) -> str:
    return f", {usage.cached_tokens:,} cached" if usage.cached_tokens else ""


def money(cost_usd: float) -> str:
    return f"${cost_usd:,.6f}" if 0 < cost_usd < 0.01 else f"${cost_usd:,.4f}"


def totals(usage: Usage, cost_usd: float | None, seconds: float) -> str:
    return f"{tokens(usage)}{cached(usage)}, {'no price' if cost_usd is None else money(cost_usd)}, {seconds:,.1f} s"


def when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))
