"""Asking the person at the terminal."""

from __future__ import annotations

import asyncio
import os
import termios

from agentrt import Approve, Deny, PendingCall
from agentrt.cli.display import Display
from agentrt.cli.text import call_text

_BY = "terminal"


async def ask(call: PendingCall, display: Display) -> Approve | Deny:
    """Ask whether the call may run. Its arguments are shown whole, since the approval holds for all of them."""
    termios.tcflush(0, termios.TCIFLUSH)  # What was typed before the question is no decision on it.
    display.note(call_text(call.name, call.arguments), "bold")
    display.note(f"Run {call.name}? [y/N] ", "yellow", end="")
    line = await _read_line()
    if not line.endswith(b"\n"):
        display.note("")
    if line.strip().lower() in (b"y", b"yes"):
        return Approve(by=_BY)
    return Deny(by=_BY)


async def _read_line() -> bytes:
    """Not `input`: it would stall leases and servers, and in a thread Ctrl-C could not end it."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(0, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(0)
    return os.read(0, 4096)
