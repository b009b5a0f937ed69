"""Running a reply's open calls: together where they may be, each result appended as it comes."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping, Sequence

from agentrt.context.run import RunContext, ToolLayer
from agentrt.core.errors import is_cancellation
from agentrt.core.tool import Tool
from agentrt.history.view import OpenCall
from agentrt.tools.call import is_pause, run_call, target_name


async def dispatch(layers: Sequence[ToolLayer], ctx: RunContext, tools: Mapping[str, Tool]) -> None:
    calls = ctx.transcript.open_calls
    del calls[ctx.take_tool_calls(len(calls)) :]
    for batch in _batches(calls, tools, ctx):
        if len(batch) == 1:  # A task group costs more than most tools do.
            await run_call(batch[0], layers, ctx, tools)
        else:
            await _run_together(batch, layers, ctx, tools)


def _batches(calls: list[OpenCall], tools: Mapping[str, Tool], ctx: RunContext) -> Iterator[list[OpenCall]]:
    """A sequential call is a batch of its own."""
    batch: list[OpenCall] = []
    for call in calls:
        if (tool := tools.get(target_name(call, tools, ctx))) is not None and tool.sequential:
            if batch:
                yield batch
            yield [call]
            batch = []
        else:
            batch.append(call)
    if batch:
        yield batch


async def _run_together(
    batch: list[OpenCall], layers: Sequence[ToolLayer], ctx: RunContext, tools: Mapping[str, Tool]
) -> None:
    slots = asyncio.Semaphore(ctx.policy.limits.max_tool_concurrency)
    failures: list[BaseException] = []
    pauses: list[BaseException] = []

    async def run_one(call: OpenCall) -> None:
        async with slots:
            # After a failure nothing new starts, but running calls finish, so that their outcomes are known.
            if not failures:
                try:
                    await run_call(call, layers, ctx, tools)
                except (Exception, asyncio.CancelledError) as error:
                    if is_cancellation(error):
                        raise
                    (pauses if is_pause(error) else failures).append(error)

    async with asyncio.TaskGroup() as group:
        for call in batch:
            group.create_task(run_one(call))
    if failures or pauses:
        raise (failures + pauses)[0]
