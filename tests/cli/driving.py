"""The command in a process of its own, on pipes or on a pseudo-terminal."""

import asyncio
import os
import pty
import re
import sys
import termios
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

ROOT = str(Path(__file__).parents[2])
MODEL = ("--model", "llamacpp:m")
SHOP = """
import os
from os.path import join
from pathlib import Path
from agentrt import tool

def status(order: str) -> str:
    print("printed \\x1b[2J")
    os.system("echo from a child")
    return "shipped \\x1b]0;title\\x07 [/bold]"

def refund(order: str) -> str:
    Path("refunded").write_text(order)
    return "done"

guarded = tool(refund, needs_approval=True)
"""


class Ended(NamedTuple):
    code: int
    out: str
    err: str


def start(arguments, server, **streams):
    url = {"LLAMACPP_BASE_URL": server.url} if server else {}
    env = {**os.environ, "PYTHONPATH": ROOT, "PYTHONWARNINGS": "error", "TERM": "xterm", "PYTHONUTF8": "1", **url}
    env = {name: value for name, value in env.items() if name not in ("COLUMNS", "LINES")}
    return asyncio.create_subprocess_exec(sys.executable, "-m", "agentrt.cli", *arguments, env=env, **streams)


@asynccontextmanager
async def bounded(process, timeout_s=60):
    try:
        async with asyncio.timeout(timeout_s):
            yield
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def cli(*arguments, server=None, stdin=b"", timeout_s=60):
    process = await start(arguments, server, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    async with bounded(process, timeout_s):
        out, err = await process.communicate(stdin)
    return Ended(process.returncode, out.decode(), err.decode())


def results_in(table):
    """Each check's result, from the output of `agentrt check`."""
    rows = re.findall(r"^(\w+(?: \w+)?)  +(\w+)", table, re.MULTILINE)
    return dict(rows[1:])


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor, self.process, self.raw = descriptor, process, b""

    def read(self):
        with suppress(BlockingIOError):
            while True:
                self.raw += os.read(self.descriptor, 65536)

    def type(self, text):
        os.write(self.descriptor, text.encode())

    async def shows(self, text):
        while text.encode() not in self.raw:
            assert self.process.returncode is None, self.raw
            await asyncio.sleep(0.01)

    async def ended(self):
        code = await self.process.wait()
        self.read()
        return code

    def text(self):
        """What is left on the screen and in its scrollback."""
        import pyte

        screen = pyte.HistoryScreen(80, 10, history=1000)
        pyte.ByteStream(screen).feed(self.raw)
        scrolled = ["".join(line[column].data for column in range(80)) for line in screen.history.top]
        return "\n".join(line.rstrip() for line in [*scrolled, *screen.display]).strip()


@asynccontextmanager
async def on_terminal(*arguments, server):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (10, 80))
    os.set_blocking(ours, False)
    process = await start(arguments, server, stdin=theirs, stdout=theirs, stderr=theirs)
    terminal, loop = Terminal(ours, process), asyncio.get_running_loop()
    loop.add_reader(ours, terminal.read)
    try:
        async with bounded(process):
            yield terminal
    finally:
        loop.remove_reader(ours)
        os.close(ours)
        os.close(theirs)
