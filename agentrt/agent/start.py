"""From a call of `run` or `resume` to a live run. Nothing is appended until every keyword has been checked."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from attrs import frozen

from agentrt.agent import overrides
from agentrt.core.entries import RunStart
from agentrt.core.errors import ConfigError
from agentrt.core.fields import checked, optional, text
from agentrt.core.messages import UserMessage
from agentrt.guards.date import Clock, date_line, date_note
from agentrt.history.conversation import Conversation, new_id
from agentrt.history.writer import Writer
from agentrt.runtime.blueprint import Blueprint
from agentrt.runtime.reader import Reader
from agentrt.runtime.run import Run
from agentrt.settings.policy import PayloadCapture, Rewrite
from agentrt.tools.approval import decisions_for


@frozen(repr=False)
class Start:
    blueprint: Blueprint
    clock: Clock | None
    prompt: UserMessage | None
    """`None` to resume."""
    conversation: Conversation
    options: Mapping[str, Any]
    streamed: bool
    capture: PayloadCapture | None
    parent: Run | None = None
    children: bool = False

    async def open(self) -> Run:
        own = overrides.given(self.options)
        owner = self.conversation.tenant
        writer = await self.conversation._open(checked("tenant", optional(text), self.options.get("tenant")))
        try:
            return self._begin(writer, own)
        except BaseException:
            self.conversation.tenant = owner  # A run that was refused makes no claim to it.
            await writer.close()
            raise

    def _begin(self, writer: Writer, own: dict[str, Any]) -> Run:
        state, deps = writer.transcript.run, self.options.get("deps")
        is_over = state.superseded and not writer.transcript.open_calls
        goes_on = self.prompt is None and bool(state.start.run_id) and not is_over
        resumed = goes_on and not state.forked
        if goes_on or (self.prompt is None and state.steered_late):
            own = overrides.resumed(state.start, own, "deps" in self.options)
        blueprint = overrides.apply(self.blueprint, own)
        any_name_runs = not resumed or isinstance(blueprint.policy.unknown_tool, Rewrite)
        runnable = None if any_name_runs else [tool.name for tool in blueprint.tools]
        decisions = decisions_for(self.options.get("approvals") or {}, writer.transcript, runnable)
        if self.prompt is None and not resumed and not writer.transcript.awaits_answer:
            raise ConfigError("there is nothing to resume: the conversation has no run and no unanswered message")
        run_id, first_date = (state.start.run_id, state.start.date_line) if resumed else (new_id(), None)
        new_date = None
        if self.clock is not None and not resumed:
            today = date_line(self.clock, blueprint.config.zone())
            first_date = writer.transcript.date_line or today
            new_date = date_note(today, writer.transcript)
        config = blueprint.config
        start = RunStart(
            run_id,
            time.time(),
            self.conversation.tenant,
            resumed,
            overrides=overrides.to_store(own),
            has_deps=deps is not None,
            date_line=first_date,
            ceilings=f"{config.max_turns} {config.max_output_tokens} {config.max_cost_usd} {config.loop_guard}",
            live=own,
        )
        reader = Reader(self.capture or blueprint.policy.capture, self.children) if self.streamed else None
        run = Run(blueprint, self.conversation, writer, start, deps, reader, self.parent)
        run.open_with(*(message for message in (new_date, self.prompt) if message is not None), *decisions)
        return run
