"""Every feature at a usual size and at ten times that: CPU, peak memory, and the longest hold of the event loop.

Usage, after `make test` has installed the development packages: .venv/bin/python benchmarks/wide.py [WORD ...]
"""

import asyncio
import gc
import logging
import sys
import time
import tracemalloc
from collections.abc import Callable
from importlib import import_module

from report import figure, header, row
from wide_case import CASES, Case, Job, resources

TOPICS = ("runs", "tools", "replies", "history", "stores", "bulk", "commands")
SAMPLES = 2
SUSPECT_GROWTH = 11
TICK_S = 0.001
Work = Callable[[], object]


def cpu_seconds(work: Work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def peak_bytes(work: Work) -> float:
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


async def longest_hold(job: Job) -> float:
    """The longest that a timer, set again and again, waited between two of its calls."""
    loop, ticks = asyncio.get_running_loop(), []

    def tick() -> None:
        nonlocal timer
        ticks.append(time.perf_counter())
        timer = loop.call_later(TICK_S, tick)

    timer = loop.call_soon(tick)
    await asyncio.sleep(0)
    await job()
    timer.cancel()
    return max(map(float.__sub__, [*ticks[1:], time.perf_counter()], ticks))


def sample(case: Case, size: int, runner: asyncio.Runner, meter: Callable[[Work], float]) -> tuple[float, float | None]:
    """What the meter reads for one fresh job, and the job's longest hold if that can be timed."""
    holds = []
    prepared = case.prepare(size)
    job = runner.run(prepared.__aenter__())
    try:
        gc.collect()
        reading = meter(job if case.has_own_loop else lambda: holds.append(runner.run(longest_hold(job))))
    except BaseException as error:
        runner.run(prepared.__aexit__(type(error), error, None))
        raise
    runner.run(prepared.__aexit__(None, None, None))  # This checks the job's results.
    return reading, max(holds, default=None)


def measure(case: Case, runner: asyncio.Runner) -> None:
    large = 10 * case.size
    (_, first_hold), *warm = [sample(case, case.size, runner, cpu_seconds) for _ in range(1 + SAMPLES)]
    cpu = min(seconds for seconds, _ in warm)
    large_cpu, _ = sample(case, large, runner, cpu_seconds)
    if large_cpu > SUSPECT_GROWTH * cpu:  # One sample may have met noise.
        large_cpu = min(large_cpu, sample(case, large, runner, cpu_seconds)[0])
    peak, large_peak = [sample(case, size, runner, peak_bytes)[0] for size in (case.size, large)]
    holds = ["", ""]
    if first_hold is not None:
        holds = [figure(first_hold * 1e3), figure(max(hold for _, hold in warm) * 1e3)]
    growth = f"{large_cpu / cpu:.1f}x", f"{large_peak / peak:.1f}x"
    row(case.title.format(f"{case.size:,}"), figure(cpu * 1e3), *holds, figure(peak / 1e6), *growth)


if __name__ == "__main__":
    for topic in TOPICS:
        import_module(f"wide_{topic}")
    logging.getLogger("agentrt").addHandler(logging.NullHandler())  # Some jobs are meant to fail.
    gc.freeze()  # So that the collection before each sample is quick.
    with resources():
        header("Wide", "job", "CPU ms", "first hold ms", "later hold ms", "peak MB", "CPU at 10x", "memory at 10x")
        for case in CASES:
            if not sys.argv[1:] or any(word in case.title for word in sys.argv[1:]):
                with asyncio.Runner(loop_factory=case.loop) as runner:
                    measure(case, runner)
