"""Why a run stops, and how a guard, layer or meter asks it to."""

import enum

from agentrt.core.errors import ConfigError


class StopCause(enum.Enum):
    COMPLETED = "completed"
    TRUNCATED = "truncated"
    REFUSED = "refused"
    NO_OUTPUT = "no_output"
    MAX_TURNS = "max_turns"
    OUTPUT_TOKEN_BUDGET = "output_token_budget"
    COST_BUDGET = "cost_budget"
    LOOP = "loop"
    AWAITING_APPROVAL = "awaiting_approval"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    """Its store or event loop shut down. The run is not over: any process on the store can resume it."""
    FAILED = "failed"
    """Only on the `partial` of an error."""


_NOT_VERDICTS = (StopCause.COMPLETED, StopCause.NO_OUTPUT, StopCause.INTERRUPTED, StopCause.FAILED)


class Verdict(Exception):
    """A guard returns one; a layer or meter raises one. It is not a failure, so other layers let it through."""

    def __init__(self, cause: StopCause) -> None:
        if not isinstance(cause, StopCause) or cause in _NOT_VERDICTS:
            raise ConfigError(f"{type(self).__name__} takes a StopCause for an unfinished run, not {cause!r}")
        super().__init__(cause)
        self.cause = cause


class Stop(Verdict):
    """End the run now."""


class WrapUp(Verdict):
    """End the run after one more turn, without tools, to answer from what is known."""
