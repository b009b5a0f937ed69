"""A reply that a budget cut short is not asked for again: the budget is spent."""

from agentrt.context.run import RunContext
from agentrt.core.verdicts import Verdict


async def budget_cut(ctx: RunContext) -> Verdict | None:
    reply = ctx.transcript.run.reply
    return None if reply is None or reply.stopped_by is None else ctx.config.ending(reply.stopped_by)
