"""Awaiting a user's function, and telling why an await was cancelled."""

import asyncio
from collections.abc import Awaitable
from inspect import isawaitable
from typing import TypeVar

T = TypeVar("T")


async def awaited(value: T | Awaitable[T]) -> T:
    """The result of a function that may be sync or async: `await awaited(fn())`."""
    return await value if isawaitable(value) else value


def is_cancellation(error: BaseException) -> bool:
    """Whether this task is being cancelled, as opposed to having awaited something that was."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0


def has_running_loop() -> bool:
    """Whether this code runs on an event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
