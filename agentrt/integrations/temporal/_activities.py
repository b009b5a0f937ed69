"""The activities. Each may run more than once, and an error's text never leaves the worker."""

import asyncio
import inspect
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

    `options` gives the keywords of `resume`, such as `deps`. `on_error` gets each exception, with its text.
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
    return sum(isinstance(entry, UserMessage) for entry in await conversation.transcript())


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
            raise asyncio.CancelledError  # Each attempt fails like this until the workflow has the news.
        options, prompts = await self._options(conversation), await count_prompts(conversation)
        # An earlier attempt may have recorded some of the answers, and each is taken only once.
        pending = {call.id for call in await conversation.pending()} if decisions else set()
        approvals = {decision.id: decision.approval() for decision in decisions if decision.id in pending}
        result = await self.agent.resume(conversation, approvals=approvals, **options)
        if result.stop_cause is StopCause.INTERRUPTED:
            raise StoreError("the store was closed during the run")
        outcome = Outcome(result.run_id, result.stop_cause.value, result.has_output)
        return Report(outcome, [call.id for call in result.pending], prompts)

    async def _cancel(self, conversation: StoredConversation) -> None:
        """End a run whose worker died, so that nothing takes it for one to be resumed."""
        if await _state(conversation) == "interrupted":
            async with self.agent.stream_resume(conversation, **await self._options(conversation)) as run:
                run.cancel()
                await run.result()

    async def _options(self, conversation: StoredConversation) -> Mapping[str, Any]:
        options = {} if self.options is None else self.options(conversation)
        return await options if inspect.isawaitable(options) else options

    async def _attend(self, job: Job, work: Callable[[StoredConversation], Awaitable[T]]) -> T:
        heart = asyncio.create_task(_beat())
        try:
            return await _when_free(self.store.conversation(job.conversation_id, tenant=job.tenant), work)
        except Exception as error:
            kind, passing = type(error).__name__, _may_pass(error)
            if self.on_error is not None:
                with suppress(Exception):  # Its own error would take the text into the history.
                    if inspect.isawaitable(told := self.on_error(error)):
                        await told
        finally:
            heart.cancel()
        # Raised out here, so that the error is not chained to it.
        raise ApplicationError("the worker's on_error has the text", type=kind, non_retryable=not passing)


async def _cancel_requested() -> bool:
    """A dead worker may have taken the news of a cancellation with it, so a retry asks the server."""
    info = activity.info()
    assert info.workflow_id is not None
    workflow = await activity.client().get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id).describe()
    return workflow.raw_description.workflow_extended_info.cancel_requested


async def _beat() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(_HEARTBEAT_S)


async def _when_free(conversation: StoredConversation, work: Callable[[StoredConversation], Awaitable[T]]) -> T:
    """Waiting for a dead worker's lease to lapse uses up no attempt."""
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


def _may_pass(error: Exception) -> bool:
    if isinstance(error, ModelError):
        return error.retryable
    return isinstance(error, StoreError | ConversationBusy | OSError | RPCError)
