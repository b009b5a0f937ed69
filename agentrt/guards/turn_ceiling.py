"""`max_turns`."""

from agentrt.context.run import RunContext
from agentrt.core.verdicts import StopCause, Verdict


async def turn_ceiling(ctx: RunContext) -> Verdict | None:
    return ctx.config.ending(StopCause.MAX_TURNS) if ctx.transcript.run.turns >= ctx.config.max_turns else None
