"""How far the job is: a bar on a terminal, plain lines elsewhere, and a report at the end."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from agentrt import AgentError, CapReached, IncompleteRun, MapOutcome
from agentrt.cli.map.output import error_text
from agentrt.cli.streams import note
from agentrt.cli.text import money, one_line

_MOST_FAILURES_SHOWN = 10
_LONGEST_FAILURE = 300
_SECONDS_BETWEEN_LINES = 30
_BAR_WIDTH = 20


class Progress:
    """Counts the outcomes of a job of `total` items, of which earlier commands answered `done`."""

    def __init__(self, console: Console, total: int, done: int, cost_usd: float | None) -> None:
        self._console = console
        self._total = total
        self._done = done
        self._cost_usd = cost_usd
        self._failed = 0
        self._capped = 0
        self._failures: list[str] = []
        self._unanswered = 0
        self._waiting = 0
        self._was_stopped = False
        self._worked = 0
        """The items that this command ran. Stored ones take no time, so they say nothing of the time left."""
        self._started = time.monotonic()
        self._last_line = self._started

    @property
    def is_complete(self) -> bool:
        """Whether every item has an answer."""
        return self._done == self._total

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Say what there is to do and, on a terminal, draw the bar during the block."""
        earlier = f", {self._done:,} answered earlier" if self._done else ""
        note(self._console, f"{self._total:,} {'item' if self._total == 1 else 'items'}{earlier}")
        if not self._console.is_terminal:
            yield
            return
        with Live(self, console=self._console, transient=True, redirect_stdout=False, redirect_stderr=False):
            yield

    def __rich__(self) -> Table:
        row = Table.grid(padding=(0, 1))
        bar = ProgressBar(self._total, self._done + self._failed, width=_BAR_WIDTH)
        row.add_row(bar, Text(self._status()))
        return row

    def count(self, outcome: MapOutcome[Any, Any]) -> None:
        """Take note of an item that has ended."""
        if outcome.result is not None and outcome.result.cost_usd is not None:
            self._cost_usd = (self._cost_usd or 0) + outcome.result.cost_usd
        if isinstance(outcome.error, CapReached):
            self._capped += 1
            return
        if outcome.error is None:
            self._done += 1
        else:
            self._count_failure(outcome)
        if not outcome.from_store:
            self._worked += 1
        if not self._console.is_terminal and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            note(self._console, self._status())

    @contextmanager
    def reporting(self, output: Path) -> Iterator[None]:
        """After the block, list the first failures, give the totals, and say how to go on."""
        try:
            yield
        except AgentError:
            self._was_stopped = True
            raise
        finally:
            self._report(output)

    def _report(self, output: Path) -> None:
        lines = list(self._failures)
        if more := self._failed - len(self._failures):
            lines.append(f'and {more:,} more, each with an "error" in {output}')
        for line in lines:
            note(self._console, line, "yellow")
        note(self._console, f"{self._counts()}, {time.monotonic() - self._started:,.1f} s; the output is {output}")
        for line in self._advice():
            note(self._console, line, "yellow")

    def _count_failure(self, outcome: MapOutcome[Any, Any]) -> None:
        self._failed += 1
        if outcome.result is not None and outcome.result.pending:
            self._waiting += 1
        elif isinstance(outcome.error, IncompleteRun):
            self._unanswered += 1
        if len(self._failures) < _MOST_FAILURES_SHOWN:
            self._failures.append(one_line(f"failed {outcome.item.key}: {error_text(outcome)}", _LONGEST_FAILURE))

    def _left(self) -> int:
        return self._total - self._done - self._failed - self._capped

    def _counts(self) -> str:
        counts = f"{self._done:,}/{self._total:,} done, {self._failed:,} failed"
        if self._cost_usd is not None:
            return f"{counts}, {money(self._cost_usd)}"
        return f"{counts}, no price" if self._done else counts

    def _status(self) -> str:
        if not self._worked:
            return self._counts()
        seconds_each = (time.monotonic() - self._started) / self._worked
        return f"{self._counts()}, {timedelta(seconds=round(seconds_each * self._left()))} left"

    def _advice(self) -> Iterator[str]:
        if self._capped:
            yield f"The cap left {self._capped:,} undone. To go on, run the command with a higher --max-cost."
        if self._waiting:
            yield "To decide a call that waits for approval, use agentrt run --resume. Then run this command again."
        if self._was_stopped:
            yield "The error below stopped the job. When it is put right, the same command goes on."
        elif self._left():
            yield f"{self._left():,} left. To go on, run the same command."
        elif self._unanswered:
            yield "To try the failed items again, run the command with --redo-unanswered."
        elif self._failed > self._waiting:
            yield "To try the failed items again, run the same command."
