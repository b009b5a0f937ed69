"""The workflow: resume the run, wait while it needs a decision, and resume it again. It does no I/O.

Open workflows replay this code, so a change to the commands that it issues needs `workflow.patched`.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from agentrt import StopCause
from agentrt.integrations.temporal._payloads import CANCEL, RESUME, Decision, Job, Outcome, Report

_LONGEST_RESUMPTION = timedelta(days=365)  # Temporal wants a bound. The run's own limits are the real ones.
_LONGEST_BACKOFF = timedelta(minutes=1)
_LONGEST_CANCELLATION = timedelta(minutes=1)


# The sandbox would import all of agentrt afresh for each workflow.
# An argument that cannot be decoded is a RuntimeError, which would otherwise be tried again for ever.
@workflow.defn(name="agentrt.run", sandboxed=False, failure_exception_types=[RuntimeError])
class AgentWorkflow:
    """The workflow `agentrt.run`, which has workers resume one conversation until its run has ended.

    Give it to each worker, with `agent_activities`. `TemporalRun` starts it, and so can any Temporal client:

    ```python
    job = Job("support-17", tenant="acme")
    outcome = await client.execute_workflow(AgentWorkflow.run, job, id="support-17", task_queue="support")
    ```
    """

    def __init__(self) -> None:
        self._pending: list[str] = []
        self._decisions: list[Decision] = []
        """Those that no activity has been given yet."""
        self._prompts = 0
        """The most user messages that any `wake` has reported."""
        self._woken = False
        """Whether `wake` has come since the last resumption began."""
        self._working = True
        """Whether a resumption is under way, so that `_pending` may be out of date."""

    @workflow.run
    async def run(self, job: Job) -> Outcome:
        """Resume the conversation, through any approvals and lost workers, and say how its run ended."""
        try:
            return await self._drive(job)
        except (asyncio.CancelledError, ActivityError):
            if workflow.cancellation_reason() is None:
                raise
            with suppress(ActivityError):
                await workflow.execute_activity(
                    CANCEL,
                    job,
                    schedule_to_close_timeout=_LONGEST_CANCELLATION,
                    heartbeat_timeout=timedelta(seconds=job.heartbeat_timeout_s),
                )
            raise asyncio.CancelledError from None

    async def _drive(self, job: Job) -> Outcome:
        try:
            while True:
                report = await self._resume(job)
                if report.outcome.stop_cause is StopCause.AWAITING_APPROVAL:
                    self._working = False
                    await workflow.wait_condition(lambda: bool(self._decisions) or self._woken)
                elif self._prompts <= report.prompts or not self._woken:
                    return report.outcome
        finally:
            # Updates that still wait are refused.
            self._pending = []
            self._working = False

    async def _resume(self, job: Job) -> Report:
        decisions = self._decisions
        self._decisions = []
        self._woken = False
        self._working = True
        report: Report = await workflow.execute_activity(
            RESUME,
            args=[job, decisions],
            result_type=Report,
            start_to_close_timeout=_LONGEST_RESUMPTION,
            heartbeat_timeout=timedelta(seconds=job.heartbeat_timeout_s),
            retry_policy=RetryPolicy(maximum_interval=_LONGEST_BACKOFF, maximum_attempts=job.max_attempts),
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        answered = {decision.id for decision in self._decisions}
        self._pending = [call_id for call_id in report.pending if call_id not in answered]
        if workflow.cancellation_reason() is not None:  # The SDK drops a cancellation that the activity outran.
            raise asyncio.CancelledError
        return report

    @workflow.update
    async def answer(self, decisions: list[Decision]) -> None:
        """Take all of the decisions, or fail the update and take none if one is not for a pending call."""
        # The store shows a pending call before the activity has reported it.
        await workflow.wait_condition(lambda: not self._working or not self._unknown(decisions))
        self._check(decisions)
        self._decisions += decisions
        for decision in decisions:
            self._pending.remove(decision.id)

    @answer.validator
    def _validate(self, decisions: list[Decision]) -> None:
        if not decisions or len({decision.id for decision in decisions}) < len(decisions):
            raise ApplicationError("give one or more answers, each for a different call", type="ConfigError")
        if not self._working:
            self._check(decisions)

    @workflow.signal
    def wake(self, prompts: int) -> None:
        """Say that the conversation may have changed, and now has `prompts` user messages.

        A run that has ended is followed by another only if there is a new one among them.
        """
        self._woken = True
        self._prompts = max(self._prompts, prompts)

    @workflow.query
    def pending(self) -> list[str]:
        """The ids of the calls that wait for a decision."""
        return self._pending

    def _unknown(self, decisions: list[Decision]) -> list[str]:
        return [decision.id for decision in decisions if decision.id not in self._pending]

    def _check(self, decisions: list[Decision]) -> None:
        if unknown := self._unknown(decisions):
            pending = ", ".join(self._pending) or "none"
            message = f"approval {unknown[0][:80]!r} is not pending; the pending ones are: {pending}"
            raise ApplicationError(message, type="ConfigError")
