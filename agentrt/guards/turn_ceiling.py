"""`max_turns`."""

from agentrt.core.context import RunContext
from agentrt.core.verdicts import Stop, StopCause, Verdict


async def turn_ceiling(ctx: RunContext) -> Verdict | None:
    return Stop(StopCause.MAX_TURNS) if ctx.transcript.run.turns >= ctx.config.max_turns else None
