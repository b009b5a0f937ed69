"""The guard for the ceiling `max_turns`."""

from agentrt.extend import RunContext, StopCause, Verdict


def turn_ceiling(ctx: RunContext) -> Verdict | None:
    """End a run that has taken `max_turns` turns."""
    if ctx.transcript.run.turns >= ctx.config.max_turns:
        return ctx.config.ending(StopCause.MAX_TURNS)
    return None
