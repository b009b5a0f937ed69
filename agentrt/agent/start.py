"""From a call of `run` or `resume` to a run that is ready to begin. Nothing is appended here."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from attrs import evolve, frozen

from agentrt._util import imports
from agentrt.agent import assembly, overrides
from agentrt.context.calling import Caller, current_caller
from agentrt.core.capture import PayloadCapture
from agentrt.core.entries import Entry, RunStart
from agentrt.core.errors import ConfigError
from agentrt.core.fields import checked, optional, text
from agentrt.core.messages import UserMessage
from agentrt.guards.date import Clock, date_line, date_note
from agentrt.history.conversation import Conversation, new_id
from agentrt.history.state import Resumption
from agentrt.history.writer import Writer
from agentrt.runtime.blueprint import Blueprint
from agentrt.runtime.handoff import follow_handoff
from agentrt.runtime.life import Life
from agentrt.runtime.outcome import Ended, read_ended
from agentrt.runtime.reader import Reader
from agentrt.runtime.run import Run
from agentrt.tools.approval import check_decisions, check_edits, decisions_for
from agentrt.tools.toolset import check_providers


@frozen(eq=False, repr=False)
class Start:
    """What `run`, `stream` or `resume` was called with."""

    blueprint: Blueprint
    """The agent's own, before this run's overrides."""
    clock: Clock | None
    """Gives the date for the model. With `None` it is told none."""
    prompt: UserMessage | None
    """`None` to resume."""
    conversation: Conversation
    """Where the run is, or will be."""
    options: Mapping[str, Any]
    """The run's other keywords, as the caller gave them."""
    streamed: bool
    """Whether the run gets a reader."""
    capture: PayloadCapture | None
    """Which payloads the reader sees. `None` leaves that to the run's policy."""
    parent: Run | None = None
    """The run that called this one, if it is a sub-agent's."""
    partial_output: bool = False
    """Whether the reader gets `PartialOutput` events."""
    children: bool = False
    """Whether the reader also gets the events of sub-agents."""
    caller: Caller | None = None
    """The tool that starts this run by itself, if one does."""

    async def prepare(self, *, detached: bool = False) -> Life | Ended:
        """Take the conversation, and check every keyword. For a run that has ended, give its result."""
        if self.caller is not None:
            if detached:
                return await evolve(self, caller=None).prepare()
            if isinstance(self.caller.run, Run):
                self.caller.run.check_depth()
        own = overrides.given(self.options)
        if self.partial_output:
            await imports.load("agentrt.runtime.partial_output")
        tenant = checked("tenant", optional(text), self.options.get("tenant"))
        user = checked("user", optional(text), self.options.get("user"))
        owner = self.conversation.tenant, self.conversation.user
        writer = await self.conversation._open(tenant, user)
        try:
            if self.blueprint.may_read_history:
                await writer.transcript.load()
            prepared = await self._prepared(writer, own)
        except BaseException:
            # A run that was refused makes no claim to the conversation.
            self.conversation.tenant, self.conversation.user = owner
            await writer.close()
            raise
        if not isinstance(prepared, Life):
            await writer.close()
        return prepared

    async def _prepared(self, writer: Writer, own: dict[str, Any]) -> Life | Ended:
        if self.prompt is None:
            return await self._resumed(writer, own)
        return self._new_run(writer, overrides.apply(self.blueprint, own), own)

    async def _resumed(self, writer: Writer, own: dict[str, Any]) -> Life | Ended:
        transcript = writer.transcript
        state = transcript.run
        has_open_calls = bool(transcript.open_calls)
        inherits = state.hands_on_overrides(has_open_calls=has_open_calls)
        if inherits:
            own = overrides.resumed(state.start, own)
        blueprint = overrides.apply(self.blueprint, own)
        decisions = decisions_for(self.options.get("approvals") or {}, transcript)
        if inherits and state.start.has_deps and "deps" not in self.options:
            raise ConfigError("the run was started with deps=, which is never stored; pass it again to resume")
        resumption = state.resumption(blueprint.ceilings, has_open_calls=has_open_calls)
        if resumption is Resumption.READ:
            return await read_ended(self.conversation, transcript, blueprint.response_format, self._reader(blueprint))
        if resumption is Resumption.START_ANOTHER:
            if not transcript.awaits_answer:
                raise ConfigError("there is nothing to resume: no run is unfinished, and no message is unanswered")
            return self._new_run(writer, blueprint, own)
        start = self._start(blueprint, own, state.start.run_id, state.start.date_line, resumed=True)
        run = self._run(blueprint, writer, start)
        if has_open_calls:
            await follow_handoff(run)
            await run.resolve_tools()
            check_decisions(transcript.open_calls, decisions, run.toolbox.offer)
            await check_edits(transcript.open_calls, decisions, run.toolbox.offer)
        return Life(run, self.conversation, start, decisions)

    def _new_run(self, writer: Writer, blueprint: Blueprint, own: dict[str, Any]) -> Life:
        opening: list[Entry] = []
        first_date = None
        if self.clock is not None:
            today = date_line(self.clock, blueprint.config.zone())
            first_date = writer.transcript.date_line or today
            if (note := date_note(today, writer.transcript)) is not None:
                opening.append(note)
        if self.prompt is not None:
            if not isinstance(self.prompt.content, str):
                assembly.check_media(blueprint, self.prompt)
            opening.append(self.prompt)
        start = self._start(blueprint, own, writer.next_run_id or new_id(), first_date, resumed=False)
        run = self._run(blueprint, writer, start)
        if blueprint.has_toolsets:
            check_providers(blueprint.tool_sources, run)
        return Life(run, self.conversation, start, opening)

    def _start(
        self, blueprint: Blueprint, own: dict[str, Any], run_id: str, date: str | None, *, resumed: bool
    ) -> RunStart:
        return RunStart(
            run_id,
            time.time(),
            self.conversation.tenant,
            resumed,
            overrides=overrides.to_store(own),
            has_deps=self.options.get("deps") is not None,
            date_line=date,
            ceilings=blueprint.ceilings,
            live=own,
        )

    def _run(self, blueprint: Blueprint, writer: Writer, start: RunStart) -> Run:
        if self.parent is None:  # A sub-agent's models were checked with its parent's.
            assembly.check_model_keys(blueprint)
        deps = self.options.get("deps")
        run = Run(blueprint, self.conversation, writer, start, deps, self._reader(blueprint), self.parent, self.caller)
        if self.partial_output:
            from agentrt.runtime.partial_output import PartialOutputDeltas

            run.deltas = PartialOutputDeltas(run.emitter, run.transcript, blueprint.response_format)
        return run

    def _reader(self, blueprint: Blueprint) -> Reader | None:
        if not self.streamed:
            return None
        return Reader(self.capture or blueprint.policy.capture, self.children)


def caller_for(options: Mapping[str, Any]) -> Caller | None:
    """The tool call that a run with these keywords counts towards, if any."""
    if "parent" not in options:
        caller = current_caller.get()
        return None if caller is None else caller.nearest()
    if options["parent"] is not None:
        raise ConfigError("parent= takes only None; without it, a run that a tool starts counts towards the tool's run")
    return None


def new_conversation(caller: Caller | None, options: Mapping[str, Any]) -> Conversation:
    """A new conversation. Unless the run names a tenant or a user, it has those of the run whose tool starts it."""
    if caller is None or caller.run is None or "tenant" in options or "user" in options:
        return Conversation()
    return Conversation(tenant=caller.run.tenant, user=caller.run.user)
