"""Every feature at a usual size and at ten times that: CPU, peak memory, and the longest hold of the event loop.

Usage, after `make test` has installed the development packages: .venv/bin/python benchmarks/wide.py [WORD ...]
"""

import asyncio
import gc
import sys
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager

from report import figure, header, row
from wide_cases import CASES, Case


@contextmanager
def holds() -> Iterator[list[float]]:
    """The longest time that one callback of the event loop took."""
    longest, run = [0.0], asyncio.Handle._run

    def timed(handle: asyncio.Handle) -> None:
        start = time.perf_counter()
        run(handle)
        longest[0] = max(longest[0], time.perf_counter() - start)

    asyncio.Handle._run = timed
    try:
        yield longest
    finally:
        asyncio.Handle._run = run


async def sample(case: Case, size: int, *, memory: bool) -> tuple[float, float]:
    """CPU seconds and the longest hold; or, with `memory`, the peak in bytes."""
    async with case.prepare(size) as job:
        gc.collect()
        if memory:
            tracemalloc.start()
        with holds() as longest:
            await asyncio.sleep(0)
            start = time.process_time()
            await job()
            cpu = time.process_time() - start
            await asyncio.sleep(0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return (peak, 0) if memory else (cpu, longest[0])


async def measure(case: Case) -> None:
    await sample(case, case.size, memory=False)
    cpu, hold = map(min, zip(*[await sample(case, case.size, memory=False) for _ in range(3)], strict=True))
    large_cpu, _ = await sample(case, 10 * case.size, memory=False)
    peak, large_peak = [(await sample(case, size, memory=True))[0] for size in (case.size, 10 * case.size)]
    growth = f"{large_cpu / cpu:.1f}x", f"{large_peak / peak:.1f}x"
    row(case.title.format(f"{case.size:,}"), figure(cpu * 1e3), figure(hold * 1e3), figure(peak / 1e6), *growth)


if __name__ == "__main__":
    header("Wide", "job", "CPU ms", "longest hold ms", "peak MB", "CPU at 10x", "memory at 10x")
    for case in CASES:
        if not sys.argv[1:] or any(word in case.title for word in sys.argv[1:]):
            asyncio.run(measure(case))
