"""From one item to its outcome. With a store, an item is a conversation, so its transcript says what is left to do."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from attrs import define, evolve, field, frozen

from agentrt._util.awaiting import awaited
from agentrt.agent import assembly, overrides
from agentrt.agent.mapping.cap import JobCap, TallyInMemory
from agentrt.agent.mapping.items import Keyed
from agentrt.agent.mapping.outcome import MapOutcome
from agentrt.agent.mapping.set_up import fail_with_sub_agent
from agentrt.agent.start import Start, caller_for, new_conversation
from agentrt.context.result import RunResult
from agentrt.core.entries import RunStart
from agentrt.core.errors import AgentError, ConfigError, ConversationBusy, IncompleteRun, StructuredOutputError
from agentrt.core.fields import checked, flag, instance, number, optional, text
from agentrt.core.messages import UserMessage
from agentrt.core.verdicts import StopCause
from agentrt.guards.date import Clock
from agentrt.history.conversation import Conversation
from agentrt.history.state import Phase
from agentrt.history.transcript import Transcript
from agentrt.history.writer import Writer
from agentrt.runtime.blueprint import Blueprint
from agentrt.runtime.handle import RunHandle
from agentrt.runtime.life import Life
from agentrt.runtime.outcome import Ended, read_ended
from agentrt.runtime.run import Run

if TYPE_CHECKING:
    from agentrt.agent.mapping.stored import JobCount, StoredJob

_RESUMED_CAUSES = (StopCause.FAILED, StopCause.CANCELLED, StopCause.INTERRUPTED)
_BUSY_WAIT_S = 0.25


class ItemRuns:
    """What a job's runs have in common. Building it checks every keyword, so no item fails for a bad one."""

    def __init__(self, blueprint: Blueprint, clock: Clock | None, options: dict[str, Any]) -> None:
        self._prompt = checked(
            "prompt", optional(instance(Callable, "a function of an item")), options.pop("prompt", None)
        )
        self._cap_usd: float | None = checked("max_cost_usd", optional(number(0)), options.pop("max_cost_usd", None))
        self._redo: bool = checked("redo_unanswered", flag, options.pop("redo_unanswered", False))
        store = options.pop("store", None)
        name = checked("job", optional(text), options.pop("job", None))
        self._blueprint = evolve(blueprint, tool_layers=(fail_with_sub_agent, *blueprint.tool_layers))
        self._clock = clock
        self._options = options
        self._caller = caller_for(options)
        self._cap: JobCap | None = None
        self._count: JobCount | None = None
        self._with_overrides = overrides.apply(blueprint, overrides.given(options))
        if self._cap_usd is not None:
            assembly.check_prices(self._with_overrides)
        inherited = new_conversation(self._caller, options)
        tenant = checked("tenant", optional(text), options.get("tenant", inherited.tenant))
        user = checked("user", optional(text), options.get("user", inherited.user))
        self._stored: StoredJob | None = None
        if store is not None:
            from agentrt.agent.mapping import stored

            name = name or stored.name_of(self._with_overrides, options.get("deps"))
            self._stored = stored.StoredJob(store, name, tenant, user)

    async def open(self) -> None:
        """Check the models' keys, and read what the job has spent."""
        assembly.check_model_keys(self._with_overrides)
        if self._cap_usd is not None:
            tally = TallyInMemory() if self._stored is None else await self._stored.tally()
            self._cap = JobCap(self._cap_usd, tally)
        elif self._stored is not None:
            self._count = await self._stored.count()
        meter = self._cap or self._count
        if meter is not None:
            self._blueprint = evolve(self._blueprint, meters=(meter, *self._blueprint.meters))

    async def run(self, keyed: Keyed) -> tuple[MapOutcome[Any, Any], bool]:
        """The item's outcome, and whether the item had failed in an earlier run of the job."""
        found = _Found()
        try:
            prompt = await self._prompt_for(keyed.item)
            result = await self._result(keyed, prompt, found)
        except Exception as error:
            partial = await _result_so_far(error, found)
            return MapOutcome(keyed.key, keyed.item, partial, error, found.has_result), found.has_failed
        return MapOutcome(keyed.key, keyed.item, result, _why_no_output(result), found.has_result), found.has_failed

    async def _prompt_for(self, item: Any) -> UserMessage:
        if self._prompt is not None:
            return UserMessage.of(await awaited(self._prompt(item)))
        try:
            return UserMessage.of(item)
        except ConfigError as error:
            raise ConfigError(f"{error}; to make a prompt from each item, pass prompt=") from None

    async def _result(self, keyed: Keyed, prompt: UserMessage, found: _Found) -> RunResult[Any]:
        if self._stored is None:
            return await self._run_in(new_conversation(self._caller, self._options), prompt, found)
        conversation = self._stored.conversation(keyed.name, prompt)
        while True:
            try:
                with suppress(_Redo):
                    return await self._run_in(conversation, prompt, found)
                await conversation.delete()
            except ConversationBusy:  # Another process is working on it, or has died and its lease has yet to lapse.
                await asyncio.sleep(_BUSY_WAIT_S)

    async def _run_in(self, conversation: Conversation, prompt: UserMessage, found: _Found) -> RunResult[Any]:
        start = _ItemStart(
            self._blueprint,
            self._clock,
            prompt,
            conversation,
            self._options,
            streamed=False,
            capture=None,
            caller=self._caller,
            cap=self._cap,
            redo=self._redo,
            found=found,
        )
        try:
            async with RunHandle[Any](conversation, start.prepare) as run:
                result = await run.result()
            if self._cap is not None and result.has_output and not found.has_result:
                self._cap.count_answer(result.cost_usd or 0)
            return result
        finally:
            if self._cap is not None:
                self._cap.leave(conversation)
            if self._count is not None:
                await self._count.wait_until_stored()


class _Redo(Exception):
    """The item's stored run has no answer, and is to be deleted."""


@define
class _Found:
    """What came of opening an item's conversation."""

    has_result: bool = False
    has_failed: bool = False
    run: Run | None = None
    """The run that was then started or resumed."""


@frozen(repr=False)
class _ItemStart(Start):
    """Starts, resumes or reads the item's run. It chooses with the conversation in hand, so no prompt is doubled."""

    cap: JobCap | None = field(kw_only=True)
    redo: bool = field(kw_only=True)
    found: _Found = field(kw_only=True)

    async def _prepared(self, writer: Writer, own: dict[str, Any]) -> Life | Ended:
        transcript = await _first_run(writer.transcript)
        end = transcript.run.end
        was_followed_up = transcript is not writer.transcript
        self.found.has_result = end is not None and (end.cause not in _RESUMED_CAUSES or was_followed_up)
        self.found.has_failed = end is not None and end.cause is StopCause.FAILED
        if self.found.has_result:
            return await self._read(transcript, own)
        if self.cap is not None:
            await self.cap.admit(self.conversation)
        if transcript.run.phase is Phase.NO_RUN:
            prepared = await super()._prepared(writer, own)
        else:
            prepared = await self._resumed(writer, own)
        if isinstance(prepared, Life):
            self.found.run = prepared.run
        return prepared

    async def _read(self, transcript: Transcript, own: dict[str, Any]) -> Ended:
        form = overrides.apply(self.blueprint, own).response_format
        try:
            ended = await read_ended(self.conversation, transcript, form, None)
        except StructuredOutputError:  # The output type has changed since.
            if self.redo:
                raise _Redo from None
            raise
        if self.redo and not ended.result.has_output and not ended.result.pending:
            raise _Redo
        return ended


def _why_no_output(result: RunResult[Any]) -> IncompleteRun | None:
    try:
        _ = result.output
    except IncompleteRun as error:
        return error
    return None


async def _result_so_far(error: Exception, found: _Found) -> RunResult[Any] | None:
    """An error of the application's own, such as a layer's, does not carry the result, so that is read."""
    if isinstance(error, AgentError):
        partial: RunResult[Any] | None = error.partial
        return partial
    run = found.run
    if run is None or run.transcript.run.end is None:
        return None
    ended = await read_ended(run.conversation, run.transcript, None, None)
    return ended.result


async def _first_run(transcript: Transcript) -> Transcript:
    """The transcript without the runs that the application has added since. Their answers are not the item's."""
    await transcript.load()
    starts = [index for index, entry in enumerate(transcript) if isinstance(entry, RunStart) and not entry.resumed]
    return Transcript(transcript[: starts[1]]) if starts[1:] else transcript
