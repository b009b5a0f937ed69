"""A run that is under way: the `RunContext` that layers and guards get, and the parts that the loop works with."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, get_args

from agentrt.context.calling import Caller
from agentrt.context.layers import CallNext
from agentrt.context.run import RunContext
from agentrt.core.entries import Charge, Entry, Handoff, Record, RunStart
from agentrt.core.errors import ConfigError, LimitExceeded, RequestForbidden
from agentrt.core.events import NoteAdded
from agentrt.core.messages import Note, Prompt, Response, ToolResult, UserMessage
from agentrt.core.request import TURN, Model, Request
from agentrt.history.conversation import Conversation
from agentrt.history.totals import Totals
from agentrt.history.writer import Writer
from agentrt.runtime import replacing
from agentrt.runtime.blueprint import Blueprint
from agentrt.runtime.deltas import Deltas
from agentrt.runtime.emitter import Emitter
from agentrt.runtime.large_results import LargeResults
from agentrt.runtime.lending import Loan
from agentrt.runtime.meters import Inherited, Meters
from agentrt.runtime.prompt_cache import following
from agentrt.runtime.reader import Reader
from agentrt.runtime.rehearsal import Rehearsal, current_rehearsal
from agentrt.runtime.stopwatch import Stopwatch
from agentrt.runtime.toolbox import Toolbox

_ENTRY_TYPES = frozenset(get_args(Entry))
_MAX_SIDE_CALL_DEPTH = 8
_side_call_depth = ContextVar("side_call_depth", default=0)


class Run(RunContext):
    """Building one changes nothing. Its `Life` starts and ends it."""

    def __init__(
        self,
        blueprint: Blueprint,
        conversation: Conversation,
        writer: Writer,
        start: RunStart,
        deps: Any,
        reader: Reader | None,
        parent: Run | None,
        caller: Caller | None,
    ) -> None:
        """`parent` is the run that has this one as a sub-agent, and `caller` a tool that started it by itself."""
        self.run_id = start.run_id
        self.parent_run_id = None if parent is None else parent.run_id
        self.conversation = conversation if parent is None else parent.conversation
        self.conversation_id = conversation.id
        self.tenant = start.tenant
        self.user = conversation.user
        self.deps = deps
        self.transcript = writer.transcript
        self.response_format = blueprint.response_format

        totals = self.transcript.run.totals if start.resumed else Totals()
        self.writer = writer
        self.parent = parent
        self.caller = caller
        self.replace: replacing.Replace | None = _replace_for(parent, caller)
        """What replaces the run's models, in a test."""
        self._activate((blueprint,), totals)
        parent_emitter = parent.emitter if parent else None
        self.emitter: Emitter = Emitter(self.run_id, reader, blueprint.bus, self.policy.capture, parent_emitter)
        self.deltas = Deltas(self.emitter)
        parent_stopwatch = parent.stopwatch if parent else None
        self.stopwatch: Stopwatch = Stopwatch(
            self.run_id, self.policy.limits.max_wall_clock_s, totals.elapsed_s, parent_stopwatch
        )
        self.deadline = self.stopwatch.deadline

        self.stack: CallNext = not_under_way
        """The outermost layer."""
        self.followed_handoff: Handoff | None = None
        """The handoff that `team` stands for."""
        self.steering: list[UserMessage] = []
        """Messages for the next turn."""
        self.attempting: list[asyncio.Task[Any] | None] = []
        """The tasks that have an attempt in flight."""
        self.must_stop = False
        """No more work may start."""

    def become(self, team: tuple[Blueprint, ...]) -> None:
        """Between turns: make the last of these agents the active one. The caller must link its layers."""
        self._activate(team, self.transcript.run.totals)

    def _activate(self, team: tuple[Blueprint, ...], totals: Totals) -> None:
        blueprint = team[-1]
        if self.replace is not None:
            blueprint = replacing.with_models_replaced(blueprint, self.replace)
        self.team = team
        """The first agent, and each one that a handoff leads through to the active one."""
        self.blueprint = blueprint
        self.agent = blueprint.name
        self.config = blueprint.config
        self.policy = blueprint.policy
        self.tools = blueprint.tools
        self.output_validator = blueprint.output_validator
        self.toolbox = Toolbox(blueprint)
        self.large_results = LargeResults(blueprint, self.toolbox)
        self.meters: Meters = self.new_meters(totals)
        self.noted_prompts: int | None = None
        """How many prompts the conversation had when `context_note` was last asked."""
        self.system: str | None = None
        """The system prompt, once the agent's first turn has built it."""

    def new_meters(self, totals: Totals) -> Meters:
        """The meters of a run that has used `totals` so far."""
        inherited: Inherited | None = None
        if self.parent is not None:
            inherited = self.parent.meters
        elif self.caller is not None:
            inherited = Loan(self.caller)
        return Meters(self, self.blueprint, totals, inherited)

    def charge(self, charge: Charge) -> None:
        """Add what a run has used that one of this run's tools started. It is too late once this run has ended."""
        if not self.emitter.closed:
            self.writer.stage(charge)

    async def flush(self) -> None:
        """Make those charges durable."""
        if not self.emitter.closed:
            await self.writer.flush()

    async def resolve_tools(self) -> None:
        """Settle the run's tools: the agent's, those of its toolsets, and `recall` once a result was too large."""
        if self.blueprint.has_toolsets:
            await self._ask_toolsets()
        if self.transcript.has_previews:
            self.large_results.offer_recall(self)

    def result_limit(self) -> int | None:
        return self.large_results.limit()

    async def _ask_toolsets(self) -> None:
        """They can make no side calls, since on `resume` they are asked before the run starts."""
        stack = self.stack
        self.stack = _in_a_toolset
        try:
            await self.toolbox.resolve(self)
        finally:
            self.stack = stack

    def lineage(self) -> Iterator[Run]:
        """This run, the one that called it while that call lasts, and so on up."""
        run: RunContext | None = self
        while isinstance(run, Run):
            yield run
            caller = None if run.caller is None else run.caller.nearest()
            run = run.parent if caller is None else caller.run

    def check_depth(self) -> None:
        """Raise `LimitExceeded` if a run under this one would pass the `max_depth` of this one or of an ancestor."""
        for depth, ancestor in enumerate(self.lineage(), 1):
            if depth > ancestor.policy.limits.max_depth:
                raise LimitExceeded("max_depth", ancestor.policy.limits.max_depth, ancestor.run_id)

    def check_deadline(self) -> None:
        if self.deadline is not None:
            self.stopwatch.check()

    def is_ended_by(self, error: BaseException) -> bool:
        if isinstance(error, RequestForbidden):
            return True
        return isinstance(error, LimitExceeded) and any(error.run_id == run.run_id for run in self.lineage())

    def emit(self, event: Any, /, *args: Any, **kwargs: Any) -> None:
        self.emitter.emit(event, *args, **kwargs)

    async def append(self, *entries: Entry) -> None:
        if self.emitter.closed:
            raise ConfigError("the run has ended, so nothing more can be appended")
        for entry in entries:
            if type(entry) not in _ENTRY_TYPES and not isinstance(entry, Entry):
                raise ConfigError(f"append takes transcript entries such as Note or Record, not {type(entry).__name__}")
            if isinstance(entry, Record):
                entry = entry.as_stored()
            elif isinstance(entry, ToolResult):
                entry = self.large_results.with_preview(entry, self)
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
        after: Request | None = None,
    ) -> Response:
        if purpose == TURN:
            raise ConfigError(f"a side call needs a purpose other than {TURN!r}")
        usual_model = self.blueprint.model if after is None else after.model
        target = usual_model if model is None else self.resolve_model(model)
        request = Request(
            target,
            system,
            (UserMessage.of(prompt),),
            max_tokens=max_tokens,
            cache_prompt=self.config.cache_prompt,
            purpose=purpose,
        )
        if after is not None:
            request = following(request, after)
        if (depth := _side_call_depth.get()) >= _MAX_SIDE_CALL_DEPTH:
            raise ConfigError("side calls nest without end: a layer that makes them must check request.purpose")
        depth_token = _side_call_depth.set(depth + 1)
        rehearsal_token = current_rehearsal.set(None)  # A layer that is being rehearsed needs a real reply.
        try:
            return await self.stack(request)
        finally:
            current_rehearsal.reset(rehearsal_token)
            _side_call_depth.reset(depth_token)

    async def rehearse(self, request: Request, call_next: CallNext) -> Request | None:
        return await Rehearsal(self).through(call_next, request)

    def resolve_model(self, model: Model | str) -> Model:
        return self.blueprint.resolve_model(model)

    async def checkpoint(self) -> None:
        """Between steps: honour a cancellation that a tool or layer swallowed, and wait for a slow reader."""
        if self.must_stop:
            raise asyncio.CancelledError
        if self.emitter.reader is not None:
            await self.emitter.reader.room()

    async def take_messages(self) -> None:
        """Before a turn: put what steers the run into the transcript.

        A message from the inbox that the run could not answer stays there, for the next run.
        """
        if self.writer.has_arrivals and self.transcript.run.takes_messages:
            # A refusal ends the run, so the messages behind one that may be refused must stay in the inbox.
            await self.writer.take_arrivals(only_one=bool(self.blueprint.input_validators))
        self.take_steering()

    def take_steering(self) -> None:
        """Put the messages that wait for the next turn into the transcript."""
        while self.steering:
            self.writer.stage(self.steering.pop(0))


async def _in_a_toolset(request: Request) -> Response:
    raise ConfigError("a Toolset's function cannot make side calls: on resume it must give the same tools again")


async def not_under_way(request: Request) -> Response:
    """Stands for the stack before a run has started, and after it has ended."""
    raise ConfigError("the run has ended or has not started, so it can make no calls")


def _replace_for(parent: Run | None, caller: Caller | None) -> replacing.Replace | None:
    """A run that outlives a test's block hands its models on, also to a run that one of its tools starts."""
    if parent is not None:
        return parent.replace
    replace = replacing.current()
    if replace is None and caller is not None and isinstance(caller.run, Run):
        return caller.run.replace
    return replace
