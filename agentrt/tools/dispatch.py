"""Running a reply's open calls: together where they may be, each result appended as it comes."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence

from agentrt._util.awaiting import is_cancellation
from agentrt.context.layers import ToolLayer
from agentrt.context.run import RunContext
from agentrt.history.view import OpenCall
from agentrt.tools.call import is_pause, run_call
from agentrt.tools.offer import Offer


async def dispatch(calls: list[OpenCall], layers: Sequence[ToolLayer], ctx: RunContext, offer: Offer) -> None:
    """Run these calls. The first failure, or else a call's wait for approval, is raised once the others have ended."""
    batches = [calls] if len(calls) == 1 else _batches(calls, offer)
    for batch in batches:
        if len(batch) == 1:  # A task group costs more than most tools do.
            await run_call(batch[0], layers, ctx, offer)
        else:
            await _run_together(batch, layers, ctx, offer)


def _batches(calls: list[OpenCall], offer: Offer) -> Iterator[list[OpenCall]]:
    """The calls in order, in groups that may run together. A sequential call is a group of its own."""
    batch: list[OpenCall] = []
    for call in calls:
        if (tool := offer.by_name.get(offer.target(call))) is not None and tool.sequential:
            if batch:
                yield batch
            yield [call]
            batch = []
        else:
            batch.append(call)
    if batch:
        yield batch


async def _run_together(batch: list[OpenCall], layers: Sequence[ToolLayer], ctx: RunContext, offer: Offer) -> None:
    slots = asyncio.Semaphore(ctx.policy.limits.max_tool_concurrency)
    failures: list[BaseException] = []
    pauses: list[BaseException] = []

    async def run_one(call: OpenCall) -> None:
        async with slots:
            # After a failure nothing new starts, but running calls finish, so that their outcomes are known.
            if not failures:
                try:
                    await run_call(call, layers, ctx, offer)
                except (Exception, asyncio.CancelledError) as error:
                    if is_cancellation(error):
                        raise
                    if is_pause(error):
                        pauses.append(error)
                    else:
                        failures.append(error)

    async with asyncio.TaskGroup() as group:
        for call in batch:
            group.create_task(run_one(call))
    if failures:
        raise failures[0]
    if pauses:
        raise pauses[0]
