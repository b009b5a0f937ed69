"""The process's output. Standard output is kept for the answer, whatever a tool or its child prints."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO

from rich.console import Console, ConsoleDimensions
from rich.text import Text

from agentrt.cli.text import safe


class _Terminal(Console):
    @property  # type: ignore[misc]
    def size(self) -> ConsoleDimensions:
        """The size of this console's own terminal. rich looks only at descriptors 0 to 2, which may lead elsewhere."""
        try:
            columns, lines = os.get_terminal_size(self.file.fileno())
        except OSError:  # It has hung up.
            columns = lines = 0
        return ConsoleDimensions(columns or 80, lines or 24)


def console(file: TextIO) -> Console:
    """A console on `file` that reads no markup. No environment variable makes it take a pipe for a terminal."""
    terminal = file.isatty()
    kind = _Terminal if terminal else Console
    return kind(file=file, force_terminal=terminal, width=200, markup=False, emoji=False, highlight=False)


def note(screen: Console, text: str, style: str = "", end: str = "\n") -> None:
    """Print text safely, in one of rich's styles, above whatever is being drawn live."""
    screen.print(Text(safe(text), style), soft_wrap=True, end=end)


@contextmanager
def reserved_stdout(encoding: str) -> Iterator[TextIO]:
    """The real standard output. Meanwhile, its descriptor leads to standard error."""
    with open(os.dup(1), "w", encoding=encoding, errors="backslashreplace") as real:
        os.dup2(2, 1)
        try:
            yield real
        finally:
            sys.stdout.flush()
            os.dup2(real.fileno(), 1)


@contextmanager
def prints_to(show: Callable[[str], None]) -> Iterator[None]:
    """Give `show` each line that Python code prints."""
    with (
        io.TextIOWrapper(_Lines(show), "utf-8", "backslashreplace", write_through=True) as lines,
        redirect_stdout(lines),
        redirect_stderr(lines),
    ):
        yield


class _Lines(io.BytesIO):
    """A binary file that gives each line written to it to `show`."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._rest = b""

    def write(self, data: bytes) -> int:  # type: ignore[override]
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            self._show(line.decode(errors="replace"))
        return len(data)

    def fileno(self) -> int:
        return 2  # For a child process that is given `sys.stderr`.

    def close(self) -> None:
        """Show any unfinished line. The file stays usable, since a log handler may still hold it."""
        if self._rest:
            self.write(b"\n")
