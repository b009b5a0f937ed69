"""`agentrt run`."""

from __future__ import annotations

import asyncio
import signal
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from attrs import frozen

from agentrt import Agent, Conversation, PayloadCapture, RunHandle, RunResult, StopCause
from agentrt.agent.file import keywords_and_servers
from agentrt.agent.options import StreamOptions
from agentrt.cli import approvals, modules, servers
from agentrt.cli.database import existing_store, store_at
from agentrt.cli.display import Display
from agentrt.cli.status import Status
from agentrt.cli.text import call_text, totals
from agentrt.settings.files import naming


@frozen
class Job:
    file: Path | None
    prompt: str | None
    """`None` to resume."""
    model: str | None
    tools: tuple[str, ...]
    store: str | None
    conversation: str | None
    tenant: str | None


async def run(job: Job, tools: list[Any], display: Display) -> Status:
    _interrupt_on_termination()
    async with AsyncExitStack() as stack:
        agent = await stack.enter_async_context(await _agent(job, tools, stack))
        conversation = Conversation(tenant=job.tenant)
        if job.store is not None:
            store = await existing_store(job.store) if job.prompt is None else store_at(job.store)
            conversation = (await stack.enter_async_context(store)).conversation(job.conversation, tenant=job.tenant)
            if job.conversation is None:
                display.note(f"conversation {conversation.id}")
        started = time.monotonic()
        result = await _converse(agent, job.prompt, conversation, display)
        return _report(result, time.monotonic() - started, display, stored=job.store is not None)


def local_tools(job: Job) -> list[Any]:
    """Call it before the event loop starts, since a module may run one of its own."""
    return [tool for source in dict.fromkeys(job.tools) for tool in modules.tools_of(source)]


def _interrupt_on_termination() -> None:
    """As for Ctrl-C: the run is recorded as cancelled, and servers are stopped."""
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # `nohup` holds.
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)


async def _agent(job: Job, tools: list[Any], stack: AsyncExitStack) -> Agent[Any, Any]:
    given: dict[str, Any] = {} if job.model is None else {"model": job.model}
    if job.file is None:
        return Agent(**given, tools=tools)
    keywords, tables = keywords_and_servers(job.file, given)
    with naming(job.file):
        Agent(**keywords)  # Every mistake in the file is found before a server starts.
        remote = await servers.connect(servers.parse(tables), stack)
    return Agent(**keywords, tools=[*tools, *remote])


async def _converse(
    agent: Agent[Any, Any], prompt: str | None, conversation: Conversation, display: Display
) -> RunResult[Any]:
    capture = PayloadCapture(model_io=agent.policy.capture.model_io, tool_io=True)
    options: Any = StreamOptions(capture=capture, children=True)
    if prompt is None:
        result = await _watch(agent.stream_resume(conversation, **options), display)
    else:
        result = await _watch(agent.stream(prompt, conversation=conversation, **options), display)
    while result.stop_cause is StopCause.AWAITING_APPROVAL and result.pending and display.can_ask:
        answers = {call.id: await approvals.ask(call, display) for call in result.pending}
        result = await _watch(agent.stream_resume(conversation, approvals=answers, **options), display)
    return result


async def _watch(handle: RunHandle[Any], display: Display) -> RunResult[Any]:
    with display.previewing():
        async with handle:
            async for event in handle:
                display.show(event)
            return await handle.result()


def _report(result: RunResult[Any], seconds: float, display: Display, *, stored: bool) -> Status:
    summary = f"{result.stop_cause.name}: {totals(result.usage, result.cost_usd, seconds)}"
    if result.stop_cause is StopCause.AWAITING_APPROVAL:
        for call in result.pending:
            display.note(f"needs approval: {call_text(call.name, call.arguments)}", "yellow")
        advice = (
            "run the same command on one, with --resume in place of the prompt"
            if stored
            else "use --store to answer later"
        )
        display.note(f"{summary}. Only a terminal can approve; {advice}.", "yellow")
        return Status.AWAITING_APPROVAL
    if not result.has_output or result.stop_cause is StopCause.NO_OUTPUT:
        display.fragment(result.text)
        display.note(f"{summary}. There is no whole answer.", "yellow")
        return Status.INCOMPLETE
    display.answer(result.text)
    display.note(summary)
    return Status.OK
