"""What a client gets of a run that its own request did not start. Whoever did may have logged less, or nothing."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from typing import Any

from attrs import evolve

from agentrt import Conversation, StopCause, Usage, events
from agentrt.entries import ChatApproval, ChatCall, ChatDecision, ChatItem, ChatResult
from agentrt.history.writer import DetachedRun
from agentrt.integrations._chat_history import is_of_sub_agent
from agentrt.stores import EventsUnavailable, StoredConversation

_LONGEST_READ_S = 2
_FIRST_PAGE = 50  # Items.


async def newest_run(conversation: StoredConversation) -> DetachedRun:
    """The run for a client that reconnects. It is a `Past` if a replay would stop short of what the store has."""
    overview = await conversation._overview(1, None)
    if overview.run_id is None:
        return Past("", StopCause.COMPLETED)
    run = conversation._follower()(overview.run_id)
    if await _can_replay(run, overview.progress.seq, is_running=overview.is_running):
        return run
    return Past(run.id, StopCause.AWAITING_APPROVAL if overview.state == "waiting" else StopCause.COMPLETED)


async def _can_replay(run: DetachedRun, seq: int, *, is_running: bool) -> bool:
    """Whether the log has the run's events up to `seq`. Only a run that goes on may lack its start."""
    if is_running and seq == 0:
        return True
    with suppress(EventsUnavailable, TimeoutError):
        async with aclosing(run.follow()) as logged:
            is_first = True
            while True:
                # These events are committed or were never logged. In that case `follow` waits until the run stops.
                async with asyncio.timeout(_LONGEST_READ_S if is_running else None):
                    event = await anext(logged, None)
                if event is None or (is_first and event.seq != 1 and not is_running):
                    return False
                if event.run_id == run.id and event.seq >= seq:
                    return True
                is_first = False
    return False


async def items_since_start(conversation: Conversation, run_id: str) -> Sequence[ChatItem]:
    """The newest items, going back at least to the start of that run if it is the last."""
    limit = _FIRST_PAGE
    items = await conversation.messages(limit=limit, activity=True)
    while len(items) >= limit and items[0].run_id in (run_id, None):
        limit *= 4
        items = await conversation.messages(limit=limit, activity=True)
    return items


class Past:
    """Stands for a run whose events are gone. It has only an end, with a `seq` that no message was made from."""

    def __init__(self, run_id: str, cause: StopCause) -> None:
        self.id = run_id
        self._cause = cause

    async def follow(self, after: int = 0, *, wait_s: float = 30) -> AsyncGenerator[events.Event, None]:
        yield events.RunCompleted(self.id, None, 2**53, 0.0, self._cause, Usage(), None, 0)

    async def cancel(self) -> bool:
        return False

    async def steer(self, text: str) -> bool:
        return False


class WithPayloads:
    """A run whose events get, from the conversation, the arguments and results that it did not capture."""

    def __init__(self, run: DetachedRun, conversation: StoredConversation) -> None:
        self.id = run.id
        self._run = run
        self._conversation = conversation
        self._payloads: dict[tuple[str, str], object] = {}
        """By the kind of item, and the id of its call or approval."""

    async def follow(self, after: int = 0, *, wait_s: float = 30) -> AsyncGenerator[events.Event, None]:
        async with aclosing(self._run.follow(after, wait_s=wait_s)) as logged:
            async for event in logged:
                yield await self._filled(event) if event.parent_run_id is None else event

    async def cancel(self) -> bool:
        return await self._run.cancel()

    async def steer(self, text: str) -> bool:
        return await self._run.steer(text)

    async def _filled(self, event: events.Event) -> events.Event:
        if isinstance(event, events.ApprovalRequested) and event.arguments is None:
            return evolve(event, arguments=await self._stored("approval", event.approval_id))
        if isinstance(event, events.ApprovalAnswered) and event.arguments is None:
            return evolve(event, arguments=await self._stored("decision", event.approval_id))
        if isinstance(event, events.ToolStarted | events.ToolCompleted) and event.arguments is None:
            event = evolve(event, arguments=await self._stored("call", event.call_id))
        if isinstance(event, events.ToolCompleted) and event.result is None and event.outcome != "paused":
            return evolve(event, result=await self._stored("result", event.call_id))
        return event

    async def _stored(self, kind: str, name: str) -> Any:
        if (kind, name) not in self._payloads:
            await self._read()
        return self._payloads.get((kind, name))

    async def _read(self) -> None:
        for item in await items_since_start(self._conversation, self.id):
            match item:
                case ChatCall():
                    self._payloads["call", item.call_id] = item.arguments
                case ChatApproval():
                    self._payloads["approval", item.approval_id] = item.arguments
                case ChatDecision():
                    self._payloads["decision", item.approval_id] = item.arguments
                    if item.arguments is not None and not is_of_sub_agent(item.approval_id):
                        self._payloads["call", item.call_id] = item.arguments
                case ChatResult():
                    self._payloads["result", item.call_id] = item.text
