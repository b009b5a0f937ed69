"""`agentrt run`."""

from __future__ import annotations

import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from agentrt import (
    Agent,
    Approve,
    ConfigError,
    Conversation,
    PayloadCapture,
    RunHandle,
    RunResult,
    StopCause,
)
from agentrt.cli import approvals, starting
from agentrt.cli.database import store_at
from agentrt.cli.display import Display
from agentrt.cli.status import Status
from agentrt.cli.text import call_text, totals


@frozen
class Job:
    """The arguments of `agentrt run`."""

    file: Path | None
    """The agent's file. Without one, `model` is given."""
    prompt: str | None
    """`None` to resume."""
    model: str | None
    """`"host:model"`, which wins over the file's."""
    tools: tuple[str, ...]
    """The modules or `.py` files that hold the tools."""
    store: str | None
    """A SQLite file's path or a PostgreSQL DSN. With `None`, the conversation is kept in memory."""
    conversation: str | None
    """The id of the stored conversation, or `None` for a new one."""
    user: str | None
    """The conversation's user."""
    tenant: str | None
    """Whose conversation it is."""


async def run(job: Job, tools: list[Any], display: Display) -> Status:
    """Do the job with these tools and its file's servers, and give the exit code."""
    starting.interrupt_on_termination()
    async with AsyncExitStack() as stack:
        agent = await starting.agent(job.file, job.model, tools, stack)
        await stack.enter_async_context(agent)
        conversation = Conversation(tenant=job.tenant, user=job.user)
        if job.store is not None:
            store = await stack.enter_async_context(store_at(job.store, create=job.prompt is not None))
            conversation = store.conversation(job.conversation, tenant=job.tenant, user=job.user)
            if job.conversation is None:
                display.note(f"conversation {conversation.id}")
        started = time.monotonic()
        result = await _converse(agent, job.prompt, conversation, display)
        return _report(result, time.monotonic() - started, display, stored=job.store is not None)


async def _converse(
    agent: Agent[Any, Any], prompt: str | None, conversation: Conversation, display: Display
) -> RunResult[Any]:
    """Start or resume the run, and take it through its approvals if there is a terminal to ask on."""
    capture = PayloadCapture(model_io=agent.policy.capture.model_io, tool_io=True)
    options: dict[str, Any] = {"capture": capture, "children": True}
    if prompt is None:
        result = await _resume(agent.stream_resume(conversation, **options), display)
    else:
        result = await _watch(agent.stream(prompt, conversation=conversation, **options), display)
    while result.stop_cause is StopCause.AWAITING_APPROVAL and result.pending and display.can_ask:
        decisions = {call.id: await approvals.ask(call, display) for call in result.pending}
        try:
            result = await _watch(agent.stream_resume(conversation, approvals=decisions, **options), display)
        except ConfigError as error:
            approved_any = any(isinstance(decision, Approve) for decision in decisions.values())
            if _arose_in_run(error) or not approved_any:
                raise
            # A call whose tool has changed can only be denied. No decision was recorded, so the person is asked again.
            display.note(str(error), "yellow")
    return result


async def _resume(handle: RunHandle[Any], display: Display) -> RunResult[Any]:
    """`_watch` for `--resume`. If a waiting call keeps the run from starting, the error gives the ways out."""
    try:
        return await _watch(handle, display)
    except ConfigError as error:
        if _arose_in_run(error) or not await handle.conversation.pending():
            raise
        advice = "The call still waits: resume with the run's own tools, or send a new prompt to drop it."
        raise ConfigError(f"{error}. {advice}") from None


def _arose_in_run(error: ConfigError) -> bool:
    """False if the run was refused before it started or resumed."""
    return error.partial is not None


async def _watch(handle: RunHandle[Any], display: Display) -> RunResult[Any]:
    """Show the run's events as they come, and give its result."""
    with display.previewing():
        async with handle:
            async for event in handle:
                display.show(event)
            result = await handle.result()
    if handle.earlier_ending is not None:
        display.note("the run had already ended")
        display.show(evolve(handle.earlier_ending, text=result.text))  # With `--json`, nothing else has the answer.
        for media in result.media:
            display.save(media.data)
    return result


def _report(result: RunResult[Any], seconds: float, display: Display, *, stored: bool) -> Status:
    """Print the answer or the reason why there is none, and give the exit code."""
    summary = f"{result.stop_cause.name}: {totals(result.usage, result.cost_usd, seconds)}"
    if result.stop_cause is StopCause.AWAITING_APPROVAL:
        for call in result.pending:
            display.note(f"needs approval: {call_text(call.name, call.arguments)}", "yellow")
        if stored:
            advice = "run the same command on one, with --resume in place of the prompt"
        else:
            advice = "use --store to answer later"
        display.note(f"{summary}. Only a terminal can approve; {advice}.", "yellow")
        return Status.AWAITING_APPROVAL
    if result.stop_cause is StopCause.INTERRUPTED:
        display.note(f"{summary}. To go on, run the same command with --resume in place of the prompt.", "yellow")
        return Status.INTERRUPTED
    if not result.has_output or result.stop_cause is StopCause.NO_OUTPUT:
        display.fragment(result.text)
        display.sources(result.citations)
        display.note(f"{summary}. There is no whole answer.", "yellow")
        return Status.INCOMPLETE
    display.answer(result.text)
    display.sources(result.citations)
    display.note(summary)
    return Status.OK
