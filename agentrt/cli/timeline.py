"""A transcript as a table, with a row for each thing that happened."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.table import Column, Table
from rich.text import Text

from agentrt import Note, Response, ToolResult, Usage, UserMessage
from agentrt.cli.text import cached, call_text, money, one_line, safe, searches, sources, summed, tokens, totals, when
from agentrt.entries import (
    ApprovalDecision,
    ApprovalRequest,
    Charge,
    ChildEntry,
    Compacted,
    Entry,
    Fork,
    Handoff,
    InputChecked,
    Plan,
    Refusal,
    Rewind,
    RunEnd,
    RunStart,
    Spend,
    ToolStart,
    WrapUpStart,
)

_PARTS = {"model": "the model", "tools": "the tools", "system": "the system prompt", "message": "a message"}
_LONGEST_TEXT = 300
_LONGEST_CELL = 10_000  # Laying out a cell takes quadratic time, so a longer text follows the table as it is.
_DECISIONS = {"approve": "approved", "deny": "denied", "answer": "answered"}
_STYLES = {"run": "bold", "end": "bold", "user": "cyan", "assistant": "green", "approval": "yellow", "model": "dim"}


class _Row(NamedTuple):
    step: str
    detail: str


class Timeline:
    """The drawing of a transcript. Long texts are shortened unless `full` is set."""

    def __init__(self, entries: Iterable[Entry], *, full: bool) -> None:
        self._full = full
        self._table = Table(
            Column("time", justify="right", no_wrap=True),
            Column("step", no_wrap=True),
            Column("detail", overflow="fold"),
            Column("tokens", justify="right", overflow="fold"),
            Column("cost", justify="right", no_wrap=True),
            box=None,
            pad_edge=False,
        )
        self._spends: list[Spend] = []
        self._long_texts: list[str] = []
        self._start = 0.0
        """When the newest run started or was resumed."""
        self._latest = 0.0
        """The latest time of any entry so far."""
        self._earlier_s = 0.0
        """The working time before `_start`."""
        for entry in entries:
            self._add(entry, ())

    def drawing(self) -> RenderableType:
        """The table, the texts that were too long for it, and the totals."""
        usage, cost = summed(self._spends)
        seconds = self._earlier_s + self._latest - self._start
        long_texts = [Segment(f"text {number}:\n{text}\n") for number, text in enumerate(self._long_texts, 1)]
        total = Text(f"total: {totals(usage, cost, seconds)}", "bold")
        return Group(self._table, Segments(long_texts), Text(self._cache_line(usage)), total)

    def _cache_line(self, usage: Usage) -> str:
        """The share of the input that hosts read from their caches, and why requests missed."""
        rate = usage.cached_tokens / usage.input_tokens if usage.input_tokens else 0
        parts = Counter(spend.prompt.changed for spend in self._spends if spend.prompt and spend.prompt.changed)
        causes = ", ".join(f"{count} after a change of {_PARTS[part]}" for part, count in parts.most_common())
        return f"prompt cache: {rate:.0%} of the input" + (f"; misses: {causes}" if causes else "")

    def _add(self, entry: Entry, path: tuple[str, ...]) -> None:
        """`path` is the calls under which a sub-agent's entry is nested."""
        if isinstance(entry, ChildEntry):
            self._add(entry.entry, (*path, entry.call_id))
            return
        if isinstance(entry, Charge):
            if entry.spend is not None:
                self._add(entry.spend, (*path, entry.call_id))
            return
        offset = self._clock(entry, path)
        used = ""
        cost = ""
        if isinstance(entry, Spend):
            self._spends.append(entry)
            used = tokens(entry.usage)
            if entry.estimated:
                used = f"~{used}"
            cost = "-" if entry.cost_usd is None else money(entry.cost_usd)
        for step, detail in _rows(entry):
            shown = safe(detail) if self._full else one_line(detail, _LONGEST_TEXT)
            if len(shown) > _LONGEST_CELL:
                self._long_texts.append(shown)
                shown = f"{one_line(detail, _LONGEST_TEXT)} (text {len(self._long_texts)}, below)"
            label = Padding(Text(step, _STYLES.get(step, "")), (0, 0, 0, 2 * len(path)))
            self._table.add_row(offset, label, Text(shown), used, cost)

    def _clock(self, entry: Entry, path: tuple[str, ...]) -> str:
        """The time since the run started or was resumed, if the entry has one."""
        if isinstance(entry, RunStart) and not path:
            self._earlier_s += self._latest - self._start
            self._start = self._latest = entry.time
        if not isinstance(entry, RunStart | RunEnd | Spend | ToolStart | ApprovalRequest):
            return ""
        self._latest = max(self._latest, entry.time)
        return f"{entry.time - self._start:,.1f} s"


def _rows(entry: Entry) -> Iterator[_Row]:
    match entry:
        case RunStart():
            verb = "resumed" if entry.resumed else "started"
            yield _Row("run", f"{verb} {when(entry.time)}")
        case RunEnd():
            error = f": {entry.error}" if entry.error else ""
            yield _Row("end", entry.cause.name + error)
        case UserMessage():
            yield _Row("user", _content(entry))
        case Spend():
            purpose = "" if entry.purpose == "turn" else f" ({entry.purpose})"
            if (sent := entry.prompt) is not None and sent.changed is not None:
                part = f"message {sent.kept}" if sent.changed == "message" else _PARTS[sent.changed]
                purpose = f" (cache miss: {part} changed)"
            yield _Row("model", entry.model + purpose + cached(entry.usage) + searches(entry.usage))
        case Response():
            for hosted in entry.hosted_calls:
                yield _Row("hosted", call_text(hosted.kind, hosted.input))
            cut = f"(incomplete: {entry.finish}) " if entry.is_incomplete else ""
            if cut or entry.text.strip():
                yield _Row("assistant", cut + entry.text)
            for source in sources(entry.citations):
                yield _Row("source", source)
            for media in entry.media:
                yield _Row("image", f"{media.media_type}, {len(media.data or b''):,} bytes")
            for call in entry.tool_calls:
                yield _Row("call", call_text(call.name, call.malformed or call.arguments))
        case ToolResult():
            size = "" if entry.preview is None else f" (large: {len(entry.text):,} characters)"
            yield _Row("result", f"{entry.name} {entry.outcome}{size}: {_content(entry)}")
        case ApprovalRequest():
            yield _Row("approval", f"asked for {call_text(entry.call.name, entry.call.arguments)}")
        case ApprovalDecision():
            by = f" by {entry.by}" if entry.by else ""
            text = f": {_content(UserMessage(entry.text))}" if entry.text else ""
            yield _Row("approval", _DECISIONS[entry.decision] + by + text)
        case Note():
            yield _Row("note", entry.text)
        case Plan():
            yield _Row("plan", entry.as_text())
        case Compacted():
            yield _Row("compacted", entry.summary or "long results were shortened")
        case WrapUpStart():
            yield _Row("wrap-up", entry.cause.name)
        case Handoff():
            yield _Row("handoff", f"to {entry.active(entry.first) or 'the first agent'}")
        case InputChecked(refused=True):
            yield _Row("input", "refused")
        case InputChecked(replacement=str(text)):
            yield _Row("input replaced", text)
        case Refusal():
            yield _Row("refusal", entry.text)
        case Rewind():
            yield _Row("rewind", f"the user withdrew everything from entry {entry.position} on")
        case Fork():
            yield _Row("fork", f"of {entry.source}")


def _content(message: UserMessage | ToolResult) -> str:
    return " ".join(part if isinstance(part, str) else f"({type(part).__name__})" for part in message.parts())
