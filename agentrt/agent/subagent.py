"""An agent as another agent's tool.

The child's entries are nested in the parent's transcript, under the call. So they share its commits and its lease,
and a resumed parent resumes the child.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from agentrt.agent.start import Start
from agentrt.context.result import RunResult
from agentrt.core.approvals import Answer, Approval, ApprovalDecision, Approve, Deny, PendingCall
from agentrt.core.entries import ChildEntry, Entry, ToolStart
from agentrt.core.errors import AgentError, ConfigError, LimitExceeded, never_began
from agentrt.core.events import Event
from agentrt.core.messages import Response, UserMessage
from agentrt.core.tool import Tool, ToolContext, ToolError
from agentrt.core.verdicts import Stop, StopCause
from agentrt.guards.date import Clock
from agentrt.history.conversation import Conversation
from agentrt.history.transcript import Transcript
from agentrt.history.view import OpenCall
from agentrt.history.writer import Writer
from agentrt.runtime.blueprint import Blueprint
from agentrt.runtime.handle import RunHandle
from agentrt.runtime.run import Run
from agentrt.tools.approval import request
from agentrt.tools.function import tool

Task = Annotated[str, "The whole task. The agent sees nothing else of this conversation."]


class _ChildWriter(Writer):
    def __init__(self, transcript: Transcript, parent: Run, call_id: str) -> None:
        super().__init__(transcript)
        self._parent, self._call_id = parent, call_id

    def stage(self, entry: Entry) -> None:
        super().stage(entry)
        if not self._parent.ended:
            self._parent.writer.stage(ChildEntry(self._call_id, entry))

    async def flush(self) -> None:
        await self._parent.append()

    async def close(self, terminal: Event | None = None) -> None:
        """What is staged becomes durable with the parent's next entry."""
        self.live = None


class _ChildConversation(Conversation):
    def __init__(self, parent: Run, call: OpenCall) -> None:
        super().__init__(parent.conversation_id, tenant=parent.tenant)
        self._transcript = Transcript(call.child_entries)
        self._writer = _ChildWriter(self._transcript, parent, call.call.id)

    async def _open(self, tenant: str | None) -> Writer:
        return self._writer


class Delegate:
    def __init__(self, blueprint: Blueprint, clock: Clock | None, aclose: Callable[[], Awaitable[None]]) -> None:
        self.blueprint, self._clock, self.aclose = blueprint, clock, aclose

    def as_tool(self, options: dict[str, Any]) -> Tool:
        if not options.setdefault("name", self.blueprint.name):
            raise ConfigError("a sub-agent needs a name: use Agent(..., name=...)")
        if not options.setdefault("idempotent", True):
            raise ConfigError("a sub-agent is resumed, never run twice, so it takes no idempotent=False")
        return tool(self, **options)

    async def __call__(self, ctx: ToolContext, task: Task) -> Any:
        parent = ctx.run
        assert isinstance(parent, Run)
        _check_depth(parent)
        if not task.strip():
            raise ToolError("The task is empty.")
        call = next(state for state in parent.transcript.open_calls if state.call.id == ctx.call_id)
        conversation = _ChildConversation(parent, call)
        prompt, keywords = None if call.child_entries else UserMessage.of(task), {"deps": parent.deps}
        if call.child_entries:
            keywords["approvals"] = _answers(call, await conversation.pending())
        start = Start(self.blueprint, self._clock, prompt, conversation, keywords, False, None, parent)
        try:
            async with RunHandle[Any](conversation, start.open) as run:
                result = await run.result()
        except AgentError as error:
            if parent.is_ended_by(error) or never_began(error):
                raise
            raise ToolError(f"The agent failed with {type(error).__name__}.{_work_done(call)}") from error
        return await _outcome(result, parent, call)


def _work_done(call: OpenCall) -> str:
    """So that the parent does not simply delegate again, and have the same effects twice."""
    calls = {
        made.id: made.name for entry in call.child_entries if isinstance(entry, Response) for made in entry.tool_calls
    }
    names = dict.fromkeys(calls[entry.call_id] for entry in call.child_entries if isinstance(entry, ToolStart))
    return f" It had already used these tools, whose effects may stand: {', '.join(names)}." if names else ""


def _check_depth(parent: Run) -> None:
    for depth, ancestor in enumerate(parent.lineage, 1):
        if depth > ancestor.policy.limits.max_depth:
            raise LimitExceeded("max_depth", ancestor.policy.limits.max_depth, ancestor.run_id)


def _answers(call: OpenCall, pending: tuple[PendingCall, ...]) -> dict[str, Approval]:
    decisions = {asked.id: call.decisions.get(f"{call.call.id}/{asked.id}") for asked in pending}
    return {asked: _approval(decision) for asked, decision in decisions.items() if decision is not None}


def _approval(decision: ApprovalDecision) -> Approval:
    if decision.decision == "approve":
        return Approve(decision.by)
    if decision.decision == "answer":
        return Answer(decision.text, decision.by)
    return Deny(str(decision.text or ""), decision.by)


async def _outcome(result: RunResult[Any], parent: Run, call: OpenCall) -> Any:
    if result.stop_cause is StopCause.COMPLETED:
        return result.output
    if result.stop_cause is not StopCause.AWAITING_APPROVAL:
        said = f" It last said: {result.text}" if result.text else ""
        raise ToolError(
            f"The agent stopped with {result.stop_cause.name} before it had finished.{_work_done(call)}{said}"
        )
    for asked in result.pending:
        if (approval_id := f"{call.call.id}/{asked.id}") not in [known.id for known in call.requests]:
            await request(parent, call.call.id, PendingCall(approval_id, asked.name, asked.arguments))
    raise Stop(StopCause.AWAITING_APPROVAL)
