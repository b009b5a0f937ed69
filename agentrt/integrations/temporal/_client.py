"""The application's side: start a conversation's workflow, answer it, cancel it and wait for it."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from agentrt import Answer, Approve, ConfigError, Deny, StoreError
from agentrt.integrations.temporal._activities import count_prompts
from agentrt.integrations.temporal._payloads import Decision, Job, Outcome
from agentrt.integrations.temporal._workflow import AgentWorkflow
from agentrt.stores import DetachedRun, StoredConversation
from agentrt.stores.decisions import StoredDecisions
from agentrt.tools.approval import decision_entry

_LONGEST_ID = 255  # What Temporal's SQL schemas hold.
_START_POLL_S = 0.1


class TemporalRun:
    """A conversation's newest workflow. It holds no state, so any process may make one.

    ```python
    conversation = store.conversation("support-17", tenant="acme")
    await conversation.append("Where is order 7?")
    run = TemporalRun(client, conversation)
    await run.start("support")
    outcome = await run.result()
    ```

    Args:
        client: A connected Temporal client.
        conversation: One from the store that the workers use. Any other is a `ConfigError`. If it was opened without
            its user, every method raises `WrongUser`.
    """

    def __init__(self, client: Client, conversation: StoredConversation) -> None:
        if not isinstance(conversation, StoredConversation):
            raise ConfigError("workers read the conversation from a store: pass store.conversation(...)")
        self._client = client
        self._conversation = conversation
        self.handle: WorkflowHandle[AgentWorkflow, Outcome] = client.get_workflow_handle_for(
            AgentWorkflow.run, _workflow_id(conversation)
        )
        """Temporal's handle. The id is `agentrt/TENANT/CONVERSATION`, or a hash if that passes 255 characters."""

    async def start(
        self,
        task_queue: str,
        *,
        heartbeat_timeout_s: float = Job.heartbeat_timeout_s,
        max_attempts: int = Job.max_attempts,
        **workflow_options: Any,
    ) -> None:
        """Have a worker resume the conversation. If its workflow is open, that one looks at it again.

        `heartbeat_timeout_s` and `max_attempts` are those of `Job`, and other keywords go to `Client.start_workflow`.
        Raises `ConfigError` if the conversation has no prompt.
        """
        job = Job(self._conversation.id, self._conversation.tenant, heartbeat_timeout_s, max_attempts)
        if not (prompts := await count_prompts(self._conversation)):
            raise ConfigError("there is nothing to answer: `await conversation.append(prompt)` first")
        await self._client.start_workflow(
            AgentWorkflow.run,
            job,
            id=self.handle.id,
            task_queue=task_queue,
            start_signal="wake",
            start_signal_args=[prompts],
            **workflow_options,
        )

    async def started(self) -> DetachedRun:
        """Wait until a worker has acted on the last `start` or `answer`, and give the run, to follow or steer.

        Raises `ConfigError` if there is no workflow, and `WorkflowFailureError` if it has failed or was cancelled.
        """
        await self._check_user()
        while True:
            # Asked first: once the workers have nothing to do, the store has all that they did.
            has_work = await self._has_work()
            info = await self._conversation.info()
            if info is not None and info.run_id is not None and (info.state == "live" or not has_work):
                return self._conversation._follower()(info.run_id)
            if not has_work:
                raise ConfigError(f"conversation {self._conversation.id!r} has no run")
            await asyncio.sleep(_START_POLL_S)

    async def _has_work(self) -> bool:
        """Whether the workflow has a task that a worker has yet to finish."""
        try:
            workflow = await self.handle.describe()
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            raise ConfigError(f"conversation {self._conversation.id!r} has no workflow: call `start` first") from None
        if workflow.status is not WorkflowExecutionStatus.RUNNING:
            await self._client.get_workflow_handle(workflow.id, run_id=workflow.run_id).result()
            return False
        details = workflow.raw_description
        return bool(details.pending_activities) or details.HasField("pending_workflow_task")

    async def answer(self, approvals: Mapping[str, Approve | Deny | Answer]) -> None:
        """Put decisions on pending calls in the store, and return once the workflow knows of them.

        An unknown or used id is a `ConfigError`, and then none is taken. If the worker refuses them, because a call's
        tool has changed and it can only be denied, the calls are pending again. If this call is cancelled or times out,
        the decisions may still be taken.
        """
        if not isinstance(approvals, Mapping) or not all(isinstance(call_id, str) for call_id in approvals):
            raise ConfigError("approvals maps the id of each pending call to Approve, Deny or Answer")
        entries = [decision_entry(call_id, approval) for call_id, approval in approvals.items()]
        await self._check_user()
        stored = StoredDecisions(self._conversation)
        ticket = await stored.put(entries)
        try:
            await self._update([Decision(entry.id, "stored", ticket=ticket) for entry in entries])
        except ConfigError:  # After any other error the workflow may have the ticket, so the decisions must stay.
            with suppress(StoreError):
                await stored.drop(ticket)
            raise

    async def _update(self, decisions: list[Decision]) -> None:
        """Give the workflow the decisions. A `ConfigError` means that it took none."""
        try:
            await self.handle.execute_update(AgentWorkflow.answer, decisions)
        except WorkflowUpdateRPCTimeoutOrCancelledError as error:
            if isinstance(error.__cause__, asyncio.CancelledError):
                raise error.__cause__ from None  # The SDK wraps it, which would defeat `asyncio.timeout`.
            raise TimeoutError("Temporal did not say in time whether the workflow took the decisions") from error
        except WorkflowUpdateFailedError as error:
            if isinstance(error.cause, ApplicationError):
                raise ConfigError(error.cause.message) from None
            raise ConfigError(error) from None
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            raise ConfigError(f"conversation {self._conversation.id!r} has no open workflow to answer") from None

    async def cancel(self) -> None:
        """Cancel the workflow, and wait until its run has stopped. It does nothing if none is open."""
        await self._check_user()
        try:
            latest = await self.handle.describe()
            handle = self._client.get_workflow_handle(latest.id, run_id=latest.run_id)
            await handle.cancel()
            with suppress(WorkflowFailureError):
                await handle.result()
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise

    async def result(self) -> Outcome:
        """Wait for the end, through any approvals. A failed or cancelled workflow raises `WorkflowFailureError`."""
        await self._check_user()
        return await self.handle.result()

    async def _check_user(self) -> None:
        """A workflow's id has no user in it, so only a read of the store can raise `WrongUser`."""
        await self._conversation.info()


def _workflow_id(conversation: StoredConversation) -> str:
    """Each tenant has its own ids, so both are named, and escaped so that no two pairs give one id."""
    parts = (conversation.tenant or "", conversation.id)
    name = "/".join(["agentrt", *(quote(part, safe="", errors="surrogatepass") for part in parts)])
    if len(name) <= _LONGEST_ID:
        return name
    return f"agentrt/{sha256(name.encode()).hexdigest()}"
