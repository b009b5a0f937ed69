"""A live run: the `RunContext` that layers and guards get."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from attrs import evolve

from agentrt.context.run import CallNext, Layer, Meter, RunContext
from agentrt.core.approvals import ApprovalDecision
from agentrt.core.entries import Entry, Record, RunStart
from agentrt.core.errors import ConfigError, LimitExceeded
from agentrt.core.events import (
    ApprovalAnswered,
    AttemptDiscarded,
    ContentWithheld,
    Custom,
    Event,
    NoteAdded,
    RunStarted,
)
from agentrt.core.messages import Note, Prompt, Response, ToolCall, UserMessage
from agentrt.core.request import TURN, Model, Request
from agentrt.core.tool import Tool
from agentrt.history.conversation import Conversation
from agentrt.history.writer import Progress, Writer
from agentrt.runtime.attempt import attempt
from agentrt.runtime.blueprint import Blueprint
from agentrt.runtime.bus import Bus
from agentrt.runtime.deltas import Deltas
from agentrt.runtime.reader import Reader
from agentrt.settings.policy import PayloadCapture

_MAX_SIDE_CALL_DEPTH = 8
_side_call_depth = ContextVar("side_call_depth", default=0)


class Run(RunContext):
    def __init__(
        self,
        blueprint: Blueprint,
        conversation: Conversation,
        writer: Writer,
        start: RunStart,
        deps: Any,
        reader: Reader | None,
        parent: Run | None = None,
    ) -> None:
        self.blueprint, self.writer, self.reader = blueprint, writer, reader
        self.run_id, self.deps, self.tenant = start.run_id, deps, start.tenant
        self.parent_run_id = None if parent is None else parent.run_id
        self._ancestors: tuple[Run, ...] = () if parent is None else parent.lineage
        self._buses: dict[Bus, PayloadCapture] = {blueprint.bus: blueprint.policy.capture}
        self._buses |= {} if parent is None else parent._buses
        if parent is not None and parent.reader is not None and parent.reader.children:
            self.reader = parent.reader
        self.config, self.policy, self.tools = blueprint.config, blueprint.policy, blueprint.tools
        self.conversation_id, self.transcript = conversation.id, writer.transcript
        writer.stage(start)
        state, before = self.transcript.run, writer.progress if start.resumed else Progress()
        self.seq, self.attempts = max(state.seq, before.seq), max(state.attempts, before.attempts)
        self.lost_attempts = before.shown
        """Those whose deltas were out when an earlier process died."""
        self._opening: tuple[Entry, ...] = ()
        self.began = asyncio.get_running_loop().time() - self.transcript.run.elapsed_s
        seconds = self.policy.limits.max_wall_clock_s
        self.own_deadline = None if seconds is None else self.began + seconds
        self.deadline = min((run.own_deadline for run in self.lineage if run.own_deadline is not None), default=None)
        self._tool_calls = state.tool_calls
        self.response_format = blueprint.output_format or self.policy.default_response_format
        self.output_validator = blueprint.output_validator
        # An ancestor's come first, so that all runs reserve in one order and none waits for another in a circle.
        inherited: list[Meter] = [] if parent is None else parent.meters
        self.meters: list[Meter] = [*inherited, *(own for own in blueprint.meters(self) if own not in inherited)]
        self.deltas = Deltas(self)
        self.steering: list[UserMessage] = []
        self.attempting: list[asyncio.Task[Any] | None] = []
        self.cancelled = self.ended = False
        self.system: str | None = None
        """The system prompt, once the first turn has built it."""
        self._sent_tools = blueprint.tools
        self._indexed: tuple[Tool, ...] = ()
        self._by_name: dict[str, Tool] = {}
        self.stack: CallNext = partial(attempt, self)
        for layer in reversed(blueprint.layers):
            self.stack = _Link(self, layer, self.stack)

    @property
    def lineage(self) -> tuple[Run, ...]:
        """This run, its parent, and so on up."""
        return self, *self._ancestors

    def check_deadline(self) -> None:
        if self.deadline is not None and asyncio.get_running_loop().time() >= self.deadline:
            raise next(run for run in self.lineage if run.own_deadline == self.deadline).out_of_time()

    def out_of_time(self) -> LimitExceeded:
        return LimitExceeded("max_wall_clock_s", self.policy.limits.max_wall_clock_s or 0, self.run_id)

    def take_tool_calls(self, wanted: int) -> int:
        lineage = self.lineage
        for run in reversed(lineage):
            if (most := run.policy.limits.max_tool_calls) is None:
                continue
            if (wanted := min(wanted, most - run._tool_calls)) <= 0:
                raise LimitExceeded("max_tool_calls", most, run.run_id)
        for run in lineage:
            run._tool_calls += wanted
        return wanted

    def is_ended_by(self, error: BaseException) -> bool:
        return isinstance(error, LimitExceeded) and any(error.run_id == run.run_id for run in self.lineage)

    def release(self) -> None:
        """Drop the references that lead back here, so that the run and its `deps` are freed without the collector."""
        if not self.attempting:
            self.stack, self.meters = _after_the_end, []
            del self.deltas

    def open_with(self, *entries: Entry) -> None:
        self._opening = entries
        for entry in entries:
            self.writer.stage(entry)

    def announce_start(self) -> None:
        self.emit(RunStarted, self.blueprint.name, self.conversation_id, self.tenant, self.transcript.run.start.resumed)
        lost, self.lost_attempts = self.lost_attempts, ()
        for number in lost:
            self.emit(AttemptDiscarded, number)
        if (withheld := self.transcript.withheld) is not None:
            self.emit(ContentWithheld, withheld.reason, withheld.messages)
        for entry in self._opening:
            if isinstance(entry, Note):
                self.emit(NoteAdded, entry.source, entry.text)
            elif isinstance(entry, ApprovalDecision):
                self.emit(ApprovalAnswered, entry.id, entry.call_id, entry.decision, entry.by)

    def emit(self, event: Any, /, *args: Any, **kwargs: Any) -> None:
        if self.ended:
            return
        self.seq += 1
        if self.reader is not None or self._ancestors or self.blueprint.bus.listeners:
            if isinstance(event, str):
                event, args = Custom, (event, *args)
            self.publish(event(self.run_id, self.parent_run_id, self.seq, time.time(), *args, **kwargs))

    def publish(self, event: Event) -> None:
        if self.reader is not None:
            self.reader.push(self.reader.visible(event))
        for bus, capture in self._buses.items():
            bus.publish(event, capture)

    async def append(self, *entries: Entry) -> None:
        if self.ended:
            raise ConfigError("the run has ended, so nothing more can be appended")
        for entry in entries:
            if not isinstance(entry, Entry):
                raise ConfigError(f"append takes transcript entries such as Note or Record, not {type(entry).__name__}")
            if isinstance(entry, Record):
                entry = entry.as_stored()
            self.writer.stage(entry)
            if isinstance(entry, Note):
                self.emit(NoteAdded, entry.source, entry.text)
        await self.writer.flush()

    async def side_call(
        self,
        prompt: Prompt,
        *,
        purpose: str,
        system: str | None = None,
        model: Model | str | None = None,
        max_tokens: int | None = None,
    ) -> Response:
        if purpose == TURN:
            raise ConfigError(f"a side call needs a purpose other than {TURN!r}")
        target = self.blueprint.model if model is None else self.resolve_model(model)
        request = Request(
            target,
            system,
            (UserMessage.of(prompt),),
            max_tokens=max_tokens,
            cache_prompt=self.config.cache_prompt,
            purpose=purpose,
        )
        if (depth := _side_call_depth.get()) >= _MAX_SIDE_CALL_DEPTH:
            raise ConfigError("side calls nest without end: a layer that makes them must check request.purpose")
        token = _side_call_depth.set(depth + 1)
        try:
            return await self.stack(request)
        finally:
            _side_call_depth.reset(token)

    def resolve_model(self, model: Model | str) -> Model:
        return self.blueprint.resolve_model(model)

    async def checkpoint(self) -> None:
        """Between steps: honour a cancellation that a tool or layer swallowed, and wait for a slow reader."""
        if self.cancelled:
            raise asyncio.CancelledError
        if self.reader is not None:
            await self.reader.room()

    def take_steering(self) -> None:
        while self.steering:
            self.writer.stage(self.steering.pop(0))

    def offered_tools(self) -> Mapping[str, Tool]:
        """The tools of the request that was sent."""
        if self._indexed is not self._sent_tools:
            self._indexed, self._by_name = self._sent_tools, {tool.name: tool for tool in self._sent_tools}
        return self._by_name

    def not_offered(self, calls: Iterable[ToolCall]) -> tuple[str, ...]:
        return tuple([call.id for call in calls if call.name not in self.offered_tools()])

    def passing_inward(self, request: Request) -> Request:
        """Give the next layer a model object. The innermost request of a turn decides which tools were offered."""
        if isinstance(request.model, str):
            request = evolve(request, model=self.resolve_model(request.model))
        if request.purpose == TURN:
            self._sent_tools = request.tools if request.tool_choice != "none" else ()
        return request


class _Link:
    """A layer in its place in the stack. One object, since the collector visits each for every waiting run."""

    __slots__ = ("_call_next", "_layer", "_run")

    def __init__(self, run: Run, layer: Layer, call_next: CallNext) -> None:
        self._run, self._layer, self._call_next = run, layer, call_next

    def __call__(self, request: Request) -> Awaitable[Response]:
        return self._layer(self._run.passing_inward(request), self._run, self._call_next)


async def _after_the_end(request: Request) -> Response:
    raise ConfigError("the run has ended, so it can make no more calls")
