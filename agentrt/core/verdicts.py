"""Why a run stops, and how a guard, layer or meter asks it to."""

import enum

from agentrt.core.errors import ConfigError


class StopCause(enum.Enum):
    """Why a run stopped. `RunResult.has_output` says whether it has an answer."""

    COMPLETED = "completed"
    """The model answered, or a tool raised `FinishRun`."""
    TRUNCATED = "truncated"
    """The answer was cut, as by `max_tokens`, or the provider gave a reason that agentrt does not know."""
    REFUSED = "refused"
    """The model refused, or a filter, a guard or `Refuse` stopped the run for its content."""
    NO_OUTPUT = "no_output"
    """The model chose to say nothing."""
    MAX_TURNS = "max_turns"
    """The run reached `AgentConfig.max_turns`. Its output is the wrap-up's answer, if there was one."""
    OUTPUT_TOKEN_BUDGET = "output_token_budget"
    """A budget of output tokens ran out. The output is the wrap-up's answer, if there was one."""
    COST_BUDGET = "cost_budget"
    """A budget of money ran out. The output is the wrap-up's answer, if there was one."""
    LOOP = "loop"
    """A guard found the run repeating its work. The output is the wrap-up's answer, if there was one."""
    AWAITING_APPROVAL = "awaiting_approval"
    """The calls in `RunResult.pending` wait for a person. Pass the decisions to `resume`."""
    CANCELLED = "cancelled"
    """`cancel()` was called, the caller left the `stream` block, or the caller's task was cancelled."""
    INTERRUPTED = "interrupted"
    """A shutdown of its store or event loop left the run for another replica, which can resume it."""
    FAILED = "failed"
    """An error ended the run. Among results, only an error's `partial` has this cause."""


_NOT_VERDICTS = (StopCause.COMPLETED, StopCause.NO_OUTPUT, StopCause.INTERRUPTED, StopCause.FAILED)


class Verdict(Exception):
    """A `Stop` or a `WrapUp`. A guard returns one; a layer or meter raises one.

    It is not a failure, so other layers let it through. The causes `COMPLETED`, `NO_OUTPUT`, `INTERRUPTED` and `FAILED`
    are the runtime's own, and giving one is a `ConfigError`.
    """

    def __init__(self, cause: StopCause) -> None:
        if not isinstance(cause, StopCause) or cause in _NOT_VERDICTS:
            raise ConfigError(f"{type(self).__name__} takes a StopCause for an unfinished run, not {cause!r}")
        super().__init__(cause)
        self.cause = cause
        """What the run will have as its `stop_cause`."""


class Stop(Verdict):
    """End the run now."""


class Refuse(Stop):
    """End the run with `REFUSED`, and with `reply` as its text for the user. A validator, guard or layer raises it.

    The reply is streamed and is among the conversation's `messages()`. No model sees it.
    """

    def __init__(self, reply: str) -> None:
        if not isinstance(reply, str) or not reply.strip():
            raise ConfigError("Refuse takes the text that the user is told")
        super().__init__(StopCause.REFUSED)
        self.reply = reply
        """What the user is told."""

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self.reply,)


class WrapUp(Verdict):
    """End the run after one more turn, without tools, to answer from what is known."""
