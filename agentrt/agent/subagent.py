"""An agent as another agent's tool.

The child's entries are nested in the parent's transcript, under the call. So they share its commits and its lease,
and a resumed parent resumes the child.
"""

from __future__ import annotations

import inspect
from functools import partial
from typing import Annotated, Any

from agentrt.agent.start import Start
from agentrt.context.result import RunResult
from agentrt.context.tool import ToolContext
from agentrt.core.approvals import Approval, PendingCall
from agentrt.core.entries import ChildEntry, Entry, ToolStart
from agentrt.core.errors import AgentError, ConfigError, never_began
from agentrt.core.events import Event
from agentrt.core.messages import Response, UserMessage
from agentrt.core.tool import Tool, ToolError
from agentrt.core.verdicts import Stop, StopCause
from agentrt.guards.date import Clock
from agentrt.history.conversation import Conversation
from agentrt.history.transcript import Transcript
from agentrt.history.view import OpenCall
from agentrt.history.writer import Writer
from agentrt.runtime.blueprint import AgentFunction, Blueprint, Closable
from agentrt.runtime.handle import RunHandle
from agentrt.runtime.life import Life
from agentrt.runtime.outcome import Ended
from agentrt.runtime.run import Run
from agentrt.schema.values import to_content
from agentrt.tools.approval import request
from agentrt.tools.function import tool

_ABOUT_THE_TASK = "The whole task. The agent sees nothing else of this conversation."
Task = Annotated[str, _ABOUT_THE_TASK]
"""A sub-agent's one argument, with the description that the parent's model reads."""


class _ChildWriter(Writer):
    """Writes each of the child's entries into the parent's transcript too, under the call."""

    def __init__(self, transcript: Transcript, parent: Run, call_id: str) -> None:
        super().__init__(transcript)
        self._parent = parent
        self._call_id = call_id
        self.after_crash = parent.writer.after_crash

    def stage(self, entry: Entry) -> None:
        super().stage(entry)
        if not self._parent.emitter.closed:
            self._parent.writer.stage(ChildEntry(self._call_id, entry))

    async def flush(self) -> None:
        await self._parent.append()

    async def close(self, terminal: Event | None = None) -> None:
        """What is staged becomes durable with the parent's next entry."""
        self.live = None


class _ChildConversation(Conversation):
    """The child's conversation, built from the entries under the parent's call."""

    def __init__(self, parent: Run, call: OpenCall) -> None:
        super().__init__(parent.conversation_id, tenant=parent.tenant, user=parent.user)
        self._transcript = Transcript(call.child_entries)
        self._writer = _ChildWriter(self._transcript, parent, call.call.id)

    async def _open(self, tenant: str | None = None, user: str | None = None) -> Writer:
        return self._writer


class Delegate(AgentFunction):
    """The function of a sub-agent's tool. A call of it starts the child's run, or resumes it."""

    def __init__(self, blueprint: Blueprint, clock: Clock | None, agent: Closable, input_type: Any) -> None:
        if input_type is not None:
            own = inspect.signature(self.__call__, eval_str=True).parameters
            typed = own["task"].replace(annotation=Annotated[input_type, _ABOUT_THE_TASK])
            self.__signature__ = inspect.Signature([own["ctx"], typed])
        self.blueprint = blueprint
        self._clock = clock
        self.agent = agent

    def as_tool(self, options: dict[str, Any]) -> Tool:
        """The tool that calls this function. Raises `ConfigError` for options that a sub-agent cannot have."""
        if not options.setdefault("name", self.blueprint.name):
            raise ConfigError("a sub-agent needs a name: use Agent(..., name=...)")
        if not options.setdefault("idempotent", True):
            raise ConfigError("a sub-agent is resumed, never run twice, so it takes no idempotent=False")
        return tool(self, **options)

    async def __call__(self, ctx: ToolContext, task: Task) -> Any:
        parent = ctx.run
        assert isinstance(parent, Run)
        parent.check_depth()
        parent.blueprint.used_agents.add(self.agent)
        content = to_content(task)
        if isinstance(content, str) and not content.strip():
            raise ToolError("The task is empty.")
        call = next(state for state in parent.transcript.open_calls if state.call.id == ctx.call_id)
        conversation = _ChildConversation(parent, call)
        keywords = {"deps": parent.deps}
        if call.child_entries:  # The child has run before, so it is resumed.
            prompt = None
            keywords["approvals"] = _decisions(call, await conversation.pending())
        else:
            prompt = UserMessage.of(content)
        start = Start(
            self.blueprint, self._clock, prompt, conversation, keywords, streamed=False, capture=None, parent=parent
        )
        try:
            async with RunHandle[Any](conversation, partial(_prepare, start)) as run:
                result = await run.result()
        except AgentError as error:
            if isinstance(error, ConfigError) and (pending := await conversation.pending()):
                # This process cannot act on the decisions, so the calls wait for one that can.
                await _ask_parent(parent, call, pending)
                raise ConfigError(str(error)) from error.__cause__
            if parent.is_ended_by(error) or never_began(error):
                raise
            raise ToolError(f"The agent failed with {type(error).__name__}.{_work_done(call)}") from error
        return await _outcome(result, parent, call)


async def _prepare(start: Start) -> Life | Ended:
    """If a child cannot be resumed, the parent's run fails, so that the child's work and approvals are kept."""
    try:
        return await start.prepare()
    except Exception as error:
        if start.prompt is not None or isinstance(error, ConfigError):
            raise
        kind = type(error).__name__
        raise ConfigError(f"the sub-agent {start.blueprint.name} cannot be resumed for now: {kind}") from error


def _work_done(call: OpenCall) -> str:
    """A sentence that names the tools that the child used, so that the parent does not repeat their effects."""
    calls = {
        made.id: made.name for entry in call.child_entries if isinstance(entry, Response) for made in entry.tool_calls
    }
    names = dict.fromkeys(calls[entry.call_id] for entry in call.child_entries if isinstance(entry, ToolStart))
    if not names:
        return ""
    return f" It had already used these tools, whose effects may stand: {', '.join(names)}."


def _decisions(call: OpenCall, pending: tuple[PendingCall, ...]) -> dict[str, Approval]:
    """The decisions that the parent has had on the child's pending calls, by the child's own ids."""
    decisions = {}
    for asked in pending:
        if (decision := call.decisions.get(_parents_id(call, asked))) is not None:
            decisions[asked.id] = decision.approval()
    return decisions


def _parents_id(call: OpenCall, asked: PendingCall) -> str:
    return f"{call.call.id}/{asked.id}"


async def _ask_parent(parent: Run, call: OpenCall, pending: tuple[PendingCall, ...]) -> None:
    """Make each of the child's pending calls wait in the parent too. One whose decision went unused waits again."""
    waiting = {asked.id for asked in call.pending}
    for asked in pending:
        if (approval_id := _parents_id(call, asked)) not in waiting:
            await request(parent, call.call.id, PendingCall(approval_id, asked.name, asked.arguments))


async def _outcome(result: RunResult[Any], parent: Run, call: OpenCall) -> Any:
    """The child's output. Raises `ToolError` if it stopped short, and `Stop` if it waits for an approval."""
    if result.stop_cause is StopCause.COMPLETED:
        return result.output
    if result.stop_cause is not StopCause.AWAITING_APPROVAL:
        said = f" It last said: {result.text}" if result.text else ""
        raise ToolError(
            f"The agent stopped with {result.stop_cause.name} before it had finished.{_work_done(call)}{said}"
        )
    await _ask_parent(parent, call, result.pending)
    raise Stop(StopCause.AWAITING_APPROVAL)
