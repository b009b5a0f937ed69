"""A run as it happens.

Text that has scrolled off a terminal cannot be erased. So deltas are drawn in an area that never outgrows the screen,
and are printed for good only once they cannot be withdrawn.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from agentrt import events
from agentrt.cli.streams import console
from agentrt.cli.text import call_text, one_line, safe, safe_json

_LONGEST_ACTIVITY = 200


class Display:
    def __init__(self, out: TextIO, *, as_json: bool) -> None:
        self._out, self._as_json = out, as_json
        self._previews = out.isatty() and not as_json
        self._screen = console(out)
        # One console for one terminal, so that a line is printed above the preview and not through it.
        self._notes = self._screen if self._previews and sys.stderr.isatty() else console(sys.stderr)
        self.can_ask = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
        self._deltas: dict[int, list[str]] = {}
        self._depths: dict[str | None, int] = {None: -1}

    @contextmanager
    def previewing(self) -> Iterator[None]:
        if not self._previews:
            yield
            return
        with Live(
            self,
            console=self._screen,
            transient=True,
            refresh_per_second=15,
            redirect_stdout=False,
            redirect_stderr=False,
        ):
            try:
                yield
            finally:
                self._deltas.clear()

    def __rich_console__(self, screen: Console, options: ConsoleOptions) -> RenderResult:
        rows = max(1, screen.height - 2)
        tail = Text(safe(self._provisional()[-rows * options.max_width :].removesuffix("\r")))
        yield from tail.wrap(screen, options.max_width)[-rows:]

    def show(self, event: events.Event) -> None:
        if self._as_json:
            print(safe_json(events.to_json(event)), file=self._out, flush=True)
            return
        depth = self._depths.setdefault(event.run_id, self._depths.get(event.parent_run_id, 0) + 1)
        if not depth:
            self._follow_text(event)
        if line := _activity(event):
            self.note("  " * depth + one_line(line, _LONGEST_ACTIVITY))

    def note(self, text: str, style: str = "dim", end: str = "\n") -> None:
        self._notes.print(Text(safe(text), style), soft_wrap=True, end=end)

    def answer(self, text: str) -> None:
        if not self._as_json:
            print(safe(text).removesuffix("\n"), file=self._out, flush=True)

    def fragment(self, text: str) -> None:
        """What is not a whole answer stays out of standard output."""
        if text.strip() and not self._as_json:
            self.note(text.rstrip(), "")

    def _provisional(self) -> str:
        return "".join("".join(pieces) for pieces in list(self._deltas.values()))  # The preview has its own thread.

    def _follow_text(self, event: events.Event) -> None:
        match event:
            case events.TextDelta():
                self._deltas.setdefault(event.attempt, []).append(event.text)
            case events.AttemptDiscarded():
                self._deltas.pop(event.attempt, None)
            case events.ToolStarted() | events.ApprovalRequested():  # Tools run only from a final reply.
                said, self._deltas = self._provisional(), {}
                self.fragment(said)
            case events.RunCompleted() | events.RunFailed():
                self._deltas.clear()


def _activity(event: events.Event) -> str | None:
    match event:
        case events.ToolStarted():
            return f"> {call_text(event.name or event.requested_name or '?', event.arguments or {})}"
        case events.ToolCompleted():
            return f"< {event.name or '?'} {event.outcome}, {event.duration_s:.1f} s: {event.result or ''}"
        case events.RetryScheduled():
            return f"{event.model} failed ({event.status or event.error}); trying again in {event.wait_s:.1f} s"
        case events.FallbackUsed():
            return f"{event.from_model} is unavailable; using {event.to_model}"
        case events.HistoryCompacted():
            return f"history compacted from about {event.tokens_before:,} tokens to {event.tokens_after:,}"
        case events.WrapUpStarted():
            return f"wrapping up: {event.cause.name}"
    return None
