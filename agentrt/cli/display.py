"""A run as it happens.

Text that has scrolled off a terminal cannot be erased. So deltas are drawn in an area that never outgrows the screen,
and are printed for good only once they cannot be withdrawn.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

from attrs import evolve
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from agentrt import Citation, events
from agentrt.cli import images
from agentrt.cli.streams import console, note
from agentrt.cli.text import call_text, one_line, safe, safe_json, sources

_LONGEST_ACTIVITY = 200


class Display:
    """Prints the answer, or each event as JSON, to `out`, and everything else to standard error."""

    def __init__(self, out: TextIO, *, as_json: bool) -> None:
        self._out = out
        self._as_json = as_json
        self._previews = out.isatty() and not as_json
        self._screen = console(out)
        # One console for one terminal, so that a line is printed above the preview and not through it.
        self._notes = self._screen if self._previews and sys.stderr.isatty() else console(sys.stderr)
        self.can_ask = sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
        """Whether a person is there to see a question and type a decision."""
        self._deltas: dict[int, list[str]] = {}
        """The text that could still be withdrawn, by attempt."""
        self._depths: dict[str | None, int] = {None: -1}
        """How deep each run is nested, by its id. The top run, whose parent is `None`, has depth 0."""

    @contextmanager
    def previewing(self) -> Iterator[None]:
        """On a terminal, draw the provisional text during the block, and erase it afterwards."""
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
        most_that_fits = rows * options.max_width
        # A last "\r" may be half of a line ending, and would flash up as an escape.
        text = self._provisional()[-most_that_fits:].removesuffix("\r")
        tail = Text(safe(text))
        yield from tail.wrap(screen, options.max_width)[-rows:]

    def show(self, event: events.Event) -> None:
        """Print the event as JSON, or else update the preview and note any activity."""
        if isinstance(event, events.Cited):
            event = evolve(event, citations=tuple(evolve(each, url=each.link) for each in event.citations))
        if self._as_json:
            print(safe_json(events.to_json(event)), file=self._out, flush=True)
            return
        if isinstance(event, events.MediaMade):  # It is saved now, since the run may yet fail.
            self.save(event.media.data)
        parent_depth = self._depths.get(event.parent_run_id, 0)
        depth = self._depths.setdefault(event.run_id, parent_depth + 1)
        if depth == 0:
            self._follow_text(event)
        if line := _activity(event):
            self.note("  " * depth + one_line(line, _LONGEST_ACTIVITY))

    def note(self, text: str, style: str = "dim", end: str = "\n") -> None:
        """Print to standard error, in one of rich's styles."""
        note(self._notes, text, style, end)

    def answer(self, text: str) -> None:
        """Print a whole answer to standard output, unless that is for JSON."""
        if not self._as_json:
            print(safe(text).removesuffix("\n"), file=self._out, flush=True)

    def sources(self, citations: Iterable[Citation]) -> None:
        """List an answer's sources on standard error, unless the events have them."""
        if not self._as_json:
            for number, source in enumerate(sources(citations), 1):
                self.note(f"[{number}] {source}", "")

    def save(self, image: bytes | None) -> None:
        """Write an image to a file and say where, unless the events have it."""
        if image and not self._as_json:
            self.note(f"image saved as {images.save(image)}", "")

    def fragment(self, text: str) -> None:
        """Print text of the model's that is not a whole answer, and so stays out of standard output."""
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
                said = self._provisional()
                self._deltas = {}
                self.fragment(said)
            case events.RunCompleted() | events.RunFailed():
                self._deltas.clear()


def _activity(event: events.Event) -> str | None:
    """The line that tells of this event, or `None` if it gets none."""
    match event:
        case events.ToolStarted():
            return f"> {call_text(event.name or event.requested_name or '?', event.arguments or {})}"
        case events.HostedToolUsed():
            return f"> hosted {call_text(event.kind, event.input or {})}"
        case events.ToolCompleted():
            return f"< {event.name or '?'} {event.outcome}, {event.duration_s:.1f} s: {event.result or ''}"
        case events.RetryScheduled():
            return f"{event.model} failed ({event.status or event.error}); trying again in {event.wait_s:.1f} s"
        case events.FallbackUsed(hedged=True):
            return f"{event.from_model} is slow; also asking {event.to_model}"
        case events.FallbackUsed():
            return f"{event.from_model} is unavailable; using {event.to_model}"
        case events.HistoryCompacted():
            return f"history compacted from about {event.tokens_before:,} tokens to {event.tokens_after:,}"
        case events.WrapUpStarted():
            return f"wrapping up: {event.cause.name}"
    return None
