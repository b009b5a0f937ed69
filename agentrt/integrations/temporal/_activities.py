"""The activities. Each may run more than once, and an error's text never leaves the worker."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from agentrt import (
    Agent,
    ConfigError,
    Conversation,
    ConversationBusy,
    ModelError,
    StopCause,
    StoreError,
    UserMessage,
)
from agentrt._util import log
from agentrt._util.awaiting import awaited
from agentrt.integrations.temporal._payloads import CANCEL, RESUME, Decision, Job, Outcome, Report
from agentrt.stores import Store, StoredConversation

T = TypeVar("T")
Options: TypeAlias = Callable[[StoredConversation], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]

_HEARTBEAT_S = 0.25  # The SDK sends only as many as the timeout needs.
_LEASE_POLL_S = 0.5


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
        options: A sync or async function of the conversation, which gives the keywords of `resume`, such as `deps`.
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
    return len([entry for entry in await conversation.transcript() if isinstance(entry, UserMessage)])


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
        options = await self._options(conversation)
        prompts = await count_prompts(conversation)
        # An earlier attempt may have recorded some of the decisions, and each is taken only once.
        pending = {call.id for call in await conversation.pending()} if decisions else set()
        approvals = {decision.id: decision.approval() for decision in decisions if decision.id in pending}
        try:
            result = await self.agent.resume(conversation, approvals=approvals, **options)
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
            async with self.agent.stream_resume(conversation, **options) as run:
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
            return await _when_free(self.store.conversation(job.conversation_id, tenant=job.tenant), work)
        except Exception as error:
            kind = type(error).__name__
            is_retryable = _is_retryable(error)
            await self._tell(error)
        finally:
            heart.cancel()
        # Raised out here, so that the error is not chained to it.
        raise ApplicationError("the worker's on_error has the text", type=kind, non_retryable=not is_retryable)


async def _still_waiting(conversation: StoredConversation, prompts: int) -> Report | None:
    """The report of a run that waits for decisions, or `None` if no call is pending."""
    transcript = await conversation.transcript()
    if not transcript.pending:
        return None
    outcome = Outcome(transcript.run.start.run_id, StopCause.AWAITING_APPROVAL.value, whole=False)
    return Report(outcome, [call.id for call in transcript.pending], prompts)


async def _cancel_requested() -> bool:
    """Ask the server, since a cancellation may have been delivered to a worker that then died."""
    info = activity.info()
    assert info.workflow_id is not None
    workflow = await activity.client().get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id).describe()
    return workflow.raw_description.workflow_extended_info.cancel_requested


async def _beat() -> None:
    while True:
        activity.heartbeat()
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
