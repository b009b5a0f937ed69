"""An event loop on a virtual clock, which jumps to the next timer whenever there is nothing to do."""

import asyncio
import selectors
import time

LOOPBACK_LATENCY_S = 0.003


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.now = 0.0
        self.in_threads = 0
        super().__init__(_Selector(self))

    def time(self):
        return self.now

    def run_in_executor(self, executor, func, *args):
        future = super().run_in_executor(executor, func, *args)
        self.in_threads += 1
        future.add_done_callback(self._thread_done)
        return future

    async def shutdown_default_executor(self, *_):
        await super().shutdown_default_executor()  # Its timeout would pass at once on this clock.

    def _thread_done(self, _):
        self.in_threads -= 1


class _Selector(selectors.DefaultSelector):
    def __init__(self, loop):
        super().__init__()
        self.loop = loop

    def select(self, timeout=None):
        if timeout == 0:
            return super().select(0)
        if self.loop.in_threads:
            return super().select(0.05)
        if timeout is None:
            ready = super().select(5)
            assert ready, "the test is waiting for something that will never happen"
            return ready
        has_sockets = len(self.get_map()) > 1
        if ready := super().select(LOOPBACK_LATENCY_S if has_sockets else 0):
            return ready
        self.loop.now += timeout + time.get_clock_info("monotonic").resolution
        return []


def now():
    return asyncio.get_running_loop().time()
