"""One measurement of one driver, run inside the driver's venv. The last line printed is JSON.

Usage: worker.py MODULE:CLASS WORKLOAD-OR-FAULT PORT
"""

from __future__ import annotations

import asyncio
import importlib
import json
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from script import WORD, ChatDriver, Driver, Script
from tools import CALLS
from workloads import CAP_SECONDS, CHAT_MESSAGES, FAULTS, MAX_ROUNDS, MIN_SECONDS, WORKLOADS, Fault, Workload

Build = Callable[[Script], Any]
"""Gives a `Driver` or, for a workload with a history, a `ChatDriver`."""
refused_hosts: list[str] = []


def allow_only_loopback() -> None:
    """Refuse, and report, any look-up or connection that is not for 127.0.0.1."""
    connect, getaddrinfo = socket.socket.connect, socket.getaddrinfo

    def check(host: object) -> None:
        if host not in ("127.0.0.1", b"127.0.0.1"):
            refused_hosts.append(repr(host))
            raise OSError(f"the benchmark allows only 127.0.0.1, not {host!r}")

    def checked_connect(self: socket.socket, address: Any) -> None:
        check(address[0])
        connect(self, address)

    def checked_getaddrinfo(host: Any, *args: Any, **kwargs: Any) -> Any:
        check(host)
        return getaddrinfo(host, *args, **kwargs)

    socket.socket.connect = checked_connect
    socket.getaddrinfo = checked_getaddrinfo


def finish(**result: object) -> NoReturn:
    with open("/proc/self/status") as status:
        peak_kib = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print("\n" + json.dumps({**result, "rss_mb": peak_kib / 1024, "refused_hosts": refused_hosts}), flush=True)
    os._exit(0)  # Tear-down is not measured, and an overloaded loop may never get to it.


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:200]


def open_sockets() -> int:
    return sum("socket:" in os.path.realpath(entry) for entry in os.scandir("/proc/self/fd"))


async def converse(driver: Driver, stream: bool, script: Script) -> None:
    """One run, which fails unless the whole answer arrived (delta by delta, if streamed)."""
    if stream:
        deltas: list[str] = []
        await driver.stream(deltas.append)
        if deltas != [WORD] * script.deltas:
            raise AssertionError(f"{len(deltas)} deltas, ending {deltas[-1:]}")
    elif (text := await driver.run()) != WORD * script.deltas:
        raise AssertionError(f"final text {text!r}")


async def measure(build: Build, workload: Workload) -> NoReturn:
    script = workload.script
    errors: list[str] = []
    rounds = 0

    async def user(driver: Driver) -> None:
        try:
            await converse(driver, workload.stream, script)
        except Exception as error:
            errors.append(describe(error))

    def report(capped: bool) -> NoReturn:
        cpu, wall = (time.process_time() - cpu_start) / rounds, (time.perf_counter() - wall_start) / rounds
        expected = rounds * workload.users * script.tool_results
        if not (capped or errors) and CALLS["lookup"] != expected:
            errors.append(f"{CALLS['lookup']} tool calls, expected {expected}")
        progress = f"{CALLS['lookup']}/{expected} tool calls"
        finish(cpu=cpu, wall=wall, capped=capped, progress=progress, failures=len(errors), errors=errors[:1])

    if not workload.cold:
        warm_up = Script(turns=min(script.turns, 3))
        warm_driver = build(warm_up)
        for _ in range(3):
            await converse(warm_driver, workload.stream, warm_up)
        CALLS.clear()
    driver = build(script)
    signal.signal(signal.SIGALRM, lambda *_: report(capped=True))
    signal.alarm(CAP_SECONDS)
    cpu_start, wall_start = (0.0 if workload.cold else time.process_time()), time.perf_counter()
    while rounds < MAX_ROUNDS:
        rounds += 1
        await asyncio.gather(*(user(driver) for _ in range(workload.users)))
        if workload.cold or errors or time.perf_counter() - wall_start > MIN_SECONDS:
            break
    report(capped=False)


async def measure_chat(build: Build, workload: Workload) -> NoReturn:
    """Every message that is measured goes to a copy of one conversation, so all have the same history."""
    script = workload.script
    driver: ChatDriver = build(script)

    async def exchange(conversation: str, number: int) -> None:
        deltas: list[str] = []
        await driver.message(conversation, deltas.append)
        if deltas != script.answer(number):
            raise AssertionError(f"{len(deltas)} deltas, ending {deltas[-1:]}")

    for number in range(1, workload.history + 1):  # This is the warm-up too.
        await exchange("original", number)
    copies = [f"copy-{number}" for number in range(CHAT_MESSAGES)]
    for name in copies:
        await driver.copy("original", name)
    CALLS.clear()

    cpu_start, wall_start = time.process_time(), time.perf_counter()
    for name in copies:
        await exchange(name, workload.history + 1)
    cpu, wall = (time.process_time() - cpu_start) / len(copies), (time.perf_counter() - wall_start) / len(copies)

    errors = []
    if CALLS["lookup"] != len(copies) * script.tool_results:
        errors.append(f"{CALLS['lookup']} tool calls for {len(copies)} messages")
    expected = (workload.history + 1) * (2 + script.turns + script.tool_results)
    for name in copies:
        if (length := await driver.length(name)) != expected:
            errors.append(f"{length} messages are stored, expected {expected}")
    finish(cpu=cpu, wall=wall, capped=False, failures=len(errors), errors=errors[:1])


async def provoke(build: Build, fault: Fault) -> NoReturn:
    driver = build(fault.script)
    deltas: list[str] = []
    sockets_before = open_sockets()

    def on_delta(text: str) -> bool:
        deltas.append(text)
        return len(deltas) == fault.break_after

    deadline = asyncio.timeout(30)
    try:
        async with deadline:
            if fault.stream:
                await driver.stream(on_delta)
            text = "".join(deltas) if fault.stream else await driver.run()
        outcome = f"returned {text.count(WORD)}/{fault.script.deltas} words {text.replace(WORD, '')[:200]!r}"
    except Exception as error:
        outcome = "still going after 30 s" if deadline.expired() else f"raised {describe(error)}"
    await asyncio.sleep(1)  # Time for background clean-up, if there is any.
    finish(outcome=outcome, left=f"{len(asyncio.all_tasks()) - 1} tasks, {open_sockets() - sockets_before} sockets")


def settle_allocator() -> None:
    """Allocate and free one large block, for every target alike.

    Until a process has done so, glibc maps and unmaps asyncio's read buffer on every read. Whether a target's imports
    happen to do it would otherwise decide a quarter of the cost of a delta.
    """
    bytes(2**21)


def main(target: str, name: str, port: str) -> None:
    allow_only_loopback()
    settle_allocator()
    module, _, attribute = target.partition(":")
    factory = getattr(importlib.import_module(module), attribute)

    def build(script: Script) -> Any:
        return factory(f"http://127.0.0.1:{port}/v1", str(script))

    if name in FAULTS:
        asyncio.run(provoke(build, FAULTS[name]))
    elif WORKLOADS[name].history:
        asyncio.run(measure_chat(build, WORKLOADS[name]))
    else:
        asyncio.run(measure(build, WORKLOADS[name]))


if __name__ == "__main__":
    main(*sys.argv[1:])
