"""Answering many callers' questions of one kind with few queries."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from typing import Generic, TypeVar

from agentrt.core.errors import StoreError

_Question = TypeVar("_Question")
_Answer = TypeVar("_Answer")
_MOST_QUESTIONS = 250  # In one query.
_PAUSE_S = 0.01


class Lookups(Generic[_Question, _Answer]):
    """Has one query under way at a time. The questions that arrive meanwhile go together in the next, each once."""

    def __init__(self, query: Callable[[Sequence[_Question]], Awaitable[Sequence[_Answer]]]) -> None:
        """`query` gives the answers in the order of the questions."""
        self._query = query
        self._waiting: dict[_Question, list[asyncio.Future[_Answer]]] = {}
        self._asked: dict[_Question, list[asyncio.Future[_Answer]]] = {}
        self._task: asyncio.Task[None] | None = None

    @property
    def is_busy(self) -> bool:
        """Whether any question has no answer yet."""
        return bool(self._waiting or self._asked)

    async def ask(self, question: _Question) -> _Answer:
        """The answer, from a query that begins after this call. Raises `StoreError` if that fails."""
        answer: asyncio.Future[_Answer] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(question, []).append(answer)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._serve(), name="agentrt watcher")
        return await answer

    async def aclose(self, reason: str) -> None:
        """Stop, and give a `StoreError` to all who wait."""
        self._fail(reason)
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _serve(self) -> None:
        while self._waiting:
            questions = list(islice(self._waiting, _MOST_QUESTIONS))
            self._asked = {question: self._waiting.pop(question) for question in questions}
            try:
                answers = await self._query(questions)
            except Exception as error:
                self._fail(str(error))
                return
            for question, answer in zip(questions, answers, strict=True):
                for future in self._asked.pop(question, ()):
                    if not future.done():
                        future.set_result(answer)
            await asyncio.sleep(_PAUSE_S)

    def _fail(self, reason: str) -> None:
        for futures in (*self._asked.values(), *self._waiting.values()):
            for future in futures:
                if not future.done():
                    future.set_exception(StoreError(reason))
        self._asked = {}
        self._waiting = {}
