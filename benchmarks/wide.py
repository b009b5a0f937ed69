"""Every feature at a usual size and at ten times that: CPU, peak memory, and the longest hold of the event loop.

Usage, after `make test` has installed the development packages: .venv/bin/python benchmarks/wide.py [WORD ...]
"""

import asyncio
import gc
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator

from report import figure, header, row
from wide_cases import CASES, Case, Job, resources

SAMPLES = 3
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


def measure(case: Case, runner: asyncio.Runner) -> None:
    def samples(meter: Callable[[Job], float], size: int, count: int = SAMPLES) -> Iterator[float]:
        for _ in range(count):
            prepared = case.prepare(size)
            job = runner.run(prepared.__aenter__())
            try:
                gc.collect()
                yield meter(job)
            finally:
                runner.run(prepared.__aexit__(None, None, None))

    def of_job(meter: Callable[[Work], float]) -> Callable[[Job], float]:
        return meter if case.has_own_loop else lambda job: meter(lambda: runner.run(job()))

    first = later = ""
    if not case.has_own_loop:
        cold, *warm = samples(lambda job: runner.run(longest_hold(job)), case.size, 1 + SAMPLES)
        first, later = figure(cold * 1e3), figure(max(warm) * 1e3)
    cpu, large_cpu = [min(samples(of_job(cpu_seconds), size)) for size in (case.size, 10 * case.size)]
    peak, large_peak = [min(samples(of_job(peak_bytes), size, 1)) for size in (case.size, 10 * case.size)]
    growth = f"{large_cpu / cpu:.1f}x", f"{large_peak / peak:.1f}x"
    row(case.title.format(f"{case.size:,}"), figure(cpu * 1e3), first, later, figure(peak / 1e6), *growth)


if __name__ == "__main__":
    with resources():
        header("Wide", "job", "CPU ms", "first hold ms", "later hold ms", "peak MB", "CPU at 10x", "memory at 10x")
        for case in CASES:
            if not sys.argv[1:] or any(word in case.title for word in sys.argv[1:]):
                with asyncio.Runner(loop_factory=case.loop) as runner:
                    measure(case, runner)
