"""The activities. Each may run more than once, and an error's text never leaves the worker."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from temporalio import activity
from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from agentrt import (
    Agent,
    ConfigError,
    Conversation,
    ConversationBusy,
    ModelError,
    RunHandle,
    StopCause,
    StoreError,
)
from agentrt._util import log
from agentrt._util.awaiting import awaited
from agentrt.core.approvals import Approval
from agentrt.integrations.temporal._payloads import CANCEL, RESUME, Decision, Job, Outcome, Report
from agentrt.runtime.life import CLEAN_UP_TIMEOUT_S, Life
from agentrt.stores import ANY_USER, Store, StoredConversation
from agentrt.stores.decisions import StoredDecisions

T = TypeVar("T")
Options: TypeAlias = Callable[[StoredConversation], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]

_HEARTBEAT_S = 0.25  # The SDK sends only as many as the timeout needs.
_LEASE_POLL_S = 0.5
# Goes with each heartbeat. Workers of earlier releases send nothing, and cancel their runs when they shut down.
_LEAVES_RUNS_INTERRUPTED = "interrupts"


def agent_activities(
    agent: Agent[Any, Any],
    store: Store,
    *,
    options: Options | None = None,
    on_error: Callable[[Exception], object] | None = None,
) -> list[Callable[..., Any]]:
    """The `activities=` of a worker that runs `AgentWorkflow`.

    ```python
    activities = agent_activities(agent, store, options=lambda conversation: {"deps": conversation.tenant})
    worker = Worker(client, task_queue="support", workflows=[AgentWorkflow], activities=activities)
    ```

    Args:
        agent: The agent of every run on the worker's task queue.
        store: The open store that holds the conversations.
        options: A sync or async function of the conversation, for the keywords of `stream_resume`, such as `deps`.
        on_error: A sync or async function that gets each exception. Temporal gets only the name of its class.
    """
    if not isinstance(agent, Agent) or not isinstance(store, Store):
        raise ConfigError("agent_activities takes an Agent and a store")
    if options is not None and not callable(options):
        raise ConfigError("options must be a function of the conversation")
    if on_error is not None and not callable(on_error):
        raise ConfigError("on_error must be a function of the exception")
    activities = _Activities(agent, store, options, on_error)
    return [activities.resume, activities.cancel]


async def count_prompts(conversation: Conversation) -> int:
    """How many user messages the conversation has."""
    return (await conversation._current()).prompt_count


@dataclass(frozen=True)
class _Activities:
    agent: Agent[Any, Any]
    store: Store
    options: Options | None
    on_error: Callable[[Exception], object] | None

    @activity.defn(name=RESUME)
    async def resume(self, job: Job, decisions: list[Decision]) -> Report:
        return await self._attend(job, lambda conversation: self._resume(conversation, decisions))

    @activity.defn(name=CANCEL)
    async def cancel(self, job: Job) -> None:
        await self._attend(job, self._cancel)

    async def _resume(self, conversation: StoredConversation, decisions: list[Decision]) -> Report:
        if activity.info().attempt > 1 and await _cancel_requested():
            raise asyncio.CancelledError  # Each attempt fails like this until the workflow sees the cancellation.
        report = await _cancelled_meanwhile(conversation)
        if report is None:
            report = await self._go_on(conversation, await _approvals(conversation, decisions))
        stored = StoredDecisions(conversation)
        # The run's report matters more than this tidying, and a later resumption drops what is left.
        with suppress(StoreError):
            if report.pending:
                for ticket in _tickets(decisions):
                    await stored.drop(ticket)
            else:
                await stored.drop_all()  # Also those whose sender died before the workflow had their ticket.
        return report

    async def _go_on(self, conversation: StoredConversation, approvals: dict[str, Approval]) -> Report:
        prompts = await count_prompts(conversation)
        options = await self._options(conversation)
        try:
            async with _followable(self.agent.stream_resume(conversation, approvals=approvals, **options)) as run:
                result = await run.result()
        except ConfigError as error:
            has_begun = error.partial is not None
            if has_begun or (report := await _still_waiting(conversation, prompts)) is None:
                raise
            # Such as an approval for a tool that has changed. A failed workflow could not take the denial.
            log.warn("resume_refused", error, run_id=report.outcome.run_id)
            await self._tell(error)
            return report
        if result.stop_cause is StopCause.INTERRUPTED:
            raise StoreError("the store was closed during the run")  # Temporal retries it, on any worker.
        outcome = Outcome(result.run_id, result.stop_cause.value, result.has_output)
        return Report(outcome, [call.id for call in result.pending], prompts)

    async def _cancel(self, conversation: StoredConversation) -> None:
        """End a run whose worker died, so that nothing takes it for one to be resumed."""
        if await _state(conversation) == "interrupted":
            options = await self._options(conversation)
            async with _followable(self.agent.stream_resume(conversation, **options)) as run:
                run.cancel()
                await run.result()

    async def _options(self, conversation: StoredConversation) -> Mapping[str, Any]:
        if self.options is None:
            return {}
        options: Mapping[str, Any] = await awaited(self.options(conversation))
        return options

    async def _tell(self, error: Exception) -> None:
        if self.on_error is not None:
            with suppress(Exception):  # An error of its own could carry the text into Temporal's history.
                await awaited(self.on_error(error))

    async def _attend(self, job: Job, work: Callable[[StoredConversation], Awaitable[T]]) -> T:
        """Do `work` with heartbeats, and turn an exception into one that holds only the name of its class."""
        heart = asyncio.create_task(_beat())
        try:
            # Temporal resumes these runs, so the store's own `Worker` must not.
            conversation = self.store.conversation(job.conversation_id, tenant=job.tenant, user=ANY_USER, recover=False)
            return await _when_free(conversation, work)
        except Exception as error:
            kind = type(error).__name__
            is_retryable = _is_retryable(error)
            await self._tell(error)
        finally:
            heart.cancel()
        # Raised out here, so that the error is not chained to it.
        raise ApplicationError("the worker's on_error has the text", type=kind, non_retryable=not is_retryable)


@asynccontextmanager
async def _followable(run: RunHandle[Any]) -> AsyncIterator[RunHandle[Any]]:
    """As `async with run`, but the store keeps the run's events."""
    await run.detach()
    try:
        yield run
    except asyncio.CancelledError:
        if await _will_be_retried():
            await _leave_interrupted(run)
        raise
    finally:
        await run.__aexit__()


async def _will_be_retried() -> bool:
    """Whether only this attempt was cancelled, as by a shutdown or a lost heartbeat, and its workflow goes on."""
    details = activity.cancellation_details()
    if details is not None and details.cancel_requested:
        return False
    if details is not None and details.not_found:  # The attempt has timed out, or the workflow was terminated.
        with suppress(RPCError, TimeoutError):
            workflow = await asyncio.wait_for(_workflow(), CLEAN_UP_TIMEOUT_S)
            return workflow.status is WorkflowExecutionStatus.RUNNING
    return True


async def _leave_interrupted(run: RunHandle[Any]) -> None:
    """Stop the run with no end on record, so that its followers wait for the next worker."""
    if isinstance(life := run._run(), Life):
        life.suspend()
        with suppress(TimeoutError):
            await asyncio.wait_for(life.ended(), CLEAN_UP_TIMEOUT_S)


async def _approvals(conversation: StoredConversation, decisions: list[Decision]) -> dict[str, Approval]:
    """The decisions as `resume` takes them, without those that an earlier attempt has recorded."""
    if not decisions:
        return {}
    approvals = {decision.id: decision.approval() for decision in decisions if decision.kind != "stored"}
    for ticket in _tickets(decisions):
        for entry in await StoredDecisions(conversation).get(ticket):
            approvals[entry.id] = entry.approval()
    pending = {call.id for call in await conversation.pending()}
    return {call_id: approval for call_id, approval in approvals.items() if call_id in pending}


def _tickets(decisions: list[Decision]) -> list[str]:
    return list(dict.fromkeys(decision.ticket for decision in decisions if decision.kind == "stored"))


async def _cancelled_meanwhile(conversation: StoredConversation) -> Report | None:
    """The report of a run that was cancelled through the store after an earlier attempt began. It must stay ended."""
    info = activity.info()
    if _LEAVES_RUNS_INTERRUPTED not in info.heartbeat_details:
        return None
    transcript = await conversation._current()
    end = transcript.run.end
    if end is None or end.cause is not StopCause.CANCELLED:
        return None
    source = await conversation._source()
    if end not in await source.between(len(transcript) - 1, len(transcript)):  # Something was added after it.
        return None
    if end.time < info.scheduled_time.timestamp():  # This activity was started to go on with it.
        return None
    outcome = Outcome(transcript.run.start.run_id, StopCause.CANCELLED.value, whole=False)
    return Report(outcome, [], transcript.prompt_count)


async def _still_waiting(conversation: StoredConversation, prompts: int) -> Report | None:
    """The report of a run that waits for decisions, or `None` if no call is pending."""
    transcript = await conversation._current()
    if not transcript.pending:
        return None
    outcome = Outcome(transcript.run.start.run_id, StopCause.AWAITING_APPROVAL.value, whole=False)
    return Report(outcome, [call.id for call in transcript.pending], prompts)


async def _cancel_requested() -> bool:
    """Ask the server, since a cancellation may have been delivered to a worker that then died."""
    return (await _workflow()).raw_description.workflow_extended_info.cancel_requested


async def _workflow() -> WorkflowExecutionDescription:
    info = activity.info()
    assert info.workflow_id is not None
    return await activity.client().get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id).describe()


async def _beat() -> None:
    while True:
        activity.heartbeat(_LEAVES_RUNS_INTERRUPTED)
        await asyncio.sleep(_HEARTBEAT_S)


async def _when_free(conversation: StoredConversation, work: Callable[[StoredConversation], Awaitable[T]]) -> T:
    """Do `work` once no run holds the conversation. Waiting here uses up none of Temporal's attempts."""
    while True:
        try:
            if await _state(conversation) != "live":
                return await work(conversation)
        except ConversationBusy as error:
            if error.partial is not None:  # This worker is the one that was replaced.
                raise
        await asyncio.sleep(_LEASE_POLL_S)


async def _state(conversation: StoredConversation) -> str | None:
    info = await conversation.info()
    return None if info is None else info.state


def _is_retryable(error: Exception) -> bool:
    if isinstance(error, ModelError):
        return error.retryable
    return isinstance(error, StoreError | ConversationBusy | OSError | RPCError)
