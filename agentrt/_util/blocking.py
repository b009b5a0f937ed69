"""The event loop behind `run_sync`. A process has one, because a client's connections are tied to their first loop.

The loop has no thread of its own. One of the callers that wait runs it, and another takes over when that one leaves.
So in a program with one thread, everything happens in that thread.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class _Job:
    """One caller's coroutine. Its methods run on the loop."""

    task: asyncio.Task[Any]

    def __init__(self, work: Callable[[], Coroutine[Any, Any, Any]], changed: threading.Condition) -> None:
        self._work = work
        self._changed = changed
        self.done = asyncio.Event()

    def start(self) -> None:
        self.task = asyncio.create_task(self._work())
        self.task.add_done_callback(self._announce)

    def cancel(self) -> None:
        self.task.cancel()

    def _announce(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # A caller that was interrupted never asks for it, and asyncio would log that.
        with self._changed:
            self.done.set()
            self._changed.notify_all()


class _SharedLoop:
    """A loop that is made on first use, and that waiting threads take turns to run."""

    def __init__(self) -> None:
        self._runner: asyncio.Runner | None = None
        self._changed = threading.Condition()
        self._is_running = False
        self._callers = 0

    def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        job = _Job(work, self._changed)
        with self._changed:
            if self._runner is None:
                # With a factory, the runner leaves the thread's current loop as it is.
                self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
            runner = self._runner
            loop = runner.get_loop()
            self._callers += 1
        try:
            loop.call_soon_threadsafe(job.start)  # The task inherits this thread's context variables.
            self._wait(runner, job)
        except BaseException:
            # After Ctrl-C the job cleans up before the caller goes on. A second Ctrl-C ends this wait too.
            loop.call_soon_threadsafe(job.cancel)
            self._wait(runner, job)
            raise
        finally:
            with self._changed:
                self._callers -= 1
        result: T = job.task.result()
        return result

    def _wait(self, runner: asyncio.Runner, job: _Job) -> None:
        """Return once the job is done. Run the loop if no other thread does."""
        with self._changed:
            self._changed.wait_for(lambda: job.done.is_set() or not self._is_running)
            if job.done.is_set():
                return
            self._is_running = True
        try:
            runner.run(job.done.wait())
        finally:
            with self._changed:
                self._is_running = False
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            if self._runner is None or self._callers:  # A daemon thread may still be in a call at exit.
                return
            loop = self._runner.get_loop()
            self._runner = None
        # `Runner.close` starts a thread, which some versions of Python refuse at exit.
        try:
            loop.run_until_complete(_wind_down())
        finally:
            loop.close()


async def _wind_down() -> None:
    """End the tasks and async generators that the calls have left on the loop. That closes agentrt's connections."""
    loop = asyncio.get_running_loop()
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    await loop.shutdown_asyncgens()
    await asyncio.sleep(0)  # A connection that was just closed lets its socket go on the next step.


_shared = _SharedLoop()
_inherited: list[_SharedLoop] = []


def run(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Await `work()` on the shared loop, with the caller's context variables, and block until it ends."""
    return _shared.run(work)


@atexit.register
def close() -> None:
    """Close the shared loop, unless a call is under way. The next call makes a new one."""
    _shared.close()


def _start_afresh() -> None:
    """A forked process needs its own loop. It keeps its parent's, since closing that would unhook the parent too."""
    global _shared
    _inherited.append(_shared)
    _shared = _SharedLoop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
