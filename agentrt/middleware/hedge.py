"""Hedging: a model that has produced nothing in time is joined by the next, and the first to produce wins.

The losers are cancelled before the winner's first delta is passed on, so a reader sees the deltas of one model only.
"""

from __future__ import annotations

import asyncio
from functools import partial
from itertools import takewhile

from attrs import define, evolve

from agentrt.events import FallbackUsed
from agentrt.extend import LimitExceeded, Model, Refuse, Request, Response, RunContext, Verdict, log_warning
from agentrt.middleware.chain import Chain


@define(eq=False)
class _Entrant:
    """One model's part in a race, with all of its retries."""

    model: Model
    is_hedge: bool
    due: float
    """When the next model joins it, on the event loop's clock."""
    is_cancelled: bool = False


class Race:
    """Asks the chain's next model, and one more for every `hedge_after_s` in which none has produced anything."""

    def __init__(self, chain: Chain, ctx: RunContext, hedge_after_s: float) -> None:
        self._chain = chain
        self._ctx = ctx
        self._hedge_after_s = hedge_after_s
        self._loop = asyncio.get_running_loop()
        self._asked: list[Model] = []
        self._running: dict[asyncio.Task[None], _Entrant] = {}
        self._winner: _Entrant | None = None
        self._response: Response | None = None
        self._unaffordable: Verdict | LimitExceeded | None = None
        """What a budget or a limit said to the first model, if one stopped it."""

    async def run(self) -> Response | None:
        """The winner's reply. If there is none, the models that have not failed go back into the chain."""
        try:
            self._start(is_hedge=False)
            while self._running:
                await self._step()
        finally:
            # Every attempt has been charged, and has let go of its connection, before anything goes further out.
            self._cancel_all_but(None)
            await asyncio.gather(*self._running, return_exceptions=True)
            self._running.clear()
        if self._response is not None:
            return self._response
        if self._unaffordable is not None:
            raise self._unaffordable
        self._chain.put_back(self._asked)
        return None

    async def _step(self) -> None:
        """Wait until an entrant ends, or else start a hedge when one is due."""
        newest = next(reversed(self._running.values()))
        wait_s = newest.due - self._loop.time() if self._can_hedge() else None
        ended, _ = await asyncio.wait(self._running, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
        for task in ended:
            entrant = self._running.pop(task)
            try:
                task.result()  # Whatever is not a model's failure passes straight through.
            except asyncio.CancelledError:
                if not entrant.is_cancelled:
                    raise
        if not ended and self._can_hedge():
            self._ctx.emit(FallbackUsed, newest.model.name, self._chain.waiting[0].name, None, None, hedged=True)
            self._start(is_hedge=True)

    def _can_hedge(self) -> bool:
        return self._winner is None and bool(self._chain.waiting)

    def _start(self, *, is_hedge: bool) -> None:
        entrant = _Entrant(self._chain.take(), is_hedge, self._loop.time() + self._hedge_after_s)
        self._asked.append(entrant.model)
        self._running[asyncio.create_task(self._take_part(entrant))] = entrant

    async def _take_part(self, entrant: _Entrant) -> None:
        try:
            response = await self._chain.ask(entrant.model, self._request_for(entrant))
        except (Verdict, LimitExceeded) as refusal:
            # A budget or a limit has no room for this request, but one that it let through earlier may still reply.
            if entrant is self._winner or isinstance(refusal, Refuse):
                raise
            if not entrant.is_hedge:
                self._unaffordable = refusal
        except Exception as error:
            # The run does not need a hedge. If it comes to need this model, the error is raised then.
            is_dispensable = entrant.is_hedge and entrant is not self._winner and not entrant.is_cancelled
            if not is_dispensable:
                raise
            log_warning("hedge_failed", error, run_id=self._ctx.run_id, model=entrant.model.name)
        else:
            if response is not None:
                self._win(entrant)  # A cached reply has had no deltas.
                self._response = response

    def _request_for(self, entrant: _Entrant) -> Request:
        request = evolve(self._chain.request, on_output=partial(self._on_output, entrant))
        if not entrant.is_hedge:
            return request
        # If a budget lowered its cap, a hedge could win with a cut reply where the first model's would have been whole.
        return evolve(request, least_max_tokens=request.max_tokens or entrant.model.usual_max_tokens)

    def _on_output(self, entrant: _Entrant) -> None:
        self._win(entrant)
        if self._chain.request.on_output is not None:  # A layer further out wants to know too.
            self._chain.request.on_output()

    def _win(self, entrant: _Entrant) -> None:
        if entrant.is_cancelled:
            raise asyncio.CancelledError  # Its model has swallowed the first.
        if self._winner is entrant:
            return
        self._winner = entrant
        for earlier in takewhile(lambda other: other is not entrant, self._running.values()):
            self._chain.note_overtaken(earlier.model, entrant.model)
        self._cancel_all_but(entrant)

    def _cancel_all_but(self, kept: _Entrant | None) -> None:
        """None is cancelled twice, which would interrupt the settling of its meters."""
        for task, entrant in self._running.items():
            if entrant is not kept and not entrant.is_cancelled:
                entrant.is_cancelled = True
                task.cancel()
