"""A reply that a budget cut short is not asked for again: the budget is spent."""

from agentrt.extend import RunContext, Verdict


def budget_cut(ctx: RunContext) -> Verdict | None:
    """End the run for the cause that cut its newest reply short, if one did."""
    reply = ctx.transcript.run.reply
    if reply is None or reply.stopped_by is None:
        return None
    return ctx.config.ending(reply.stopped_by)
