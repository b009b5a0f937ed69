"""The error tree. An error's text is for the caller; events, logs and `repr` show only its class."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

RefusedFor: TypeAlias = Literal["media", "length", "content"]
"""What a host refused a prompt for: an image or a file, its length, or its content under the host's policy."""


class Adaptation(NamedTuple):
    """A change to the form of a refused request, which its model proposes and then applies."""

    field: str
    """The part of the request that changes, such as `"stream_options"`. Events show it, so it holds no payload."""
    facts: Mapping[str, Any]
    """What the model will do otherwise. For the built-in models, these are facts of a `Profile`."""
    lasting: bool = True
    """If the request then succeeds, the change holds for later requests too."""


class AgentError(Exception):
    """The root of every error that agentrt raises."""

    partial: Any = None
    """The `RunResult` so far, if this error ended a run; otherwise `None`."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"

    def __reduce__(self) -> tuple[Any, ...]:
        # Python would call the class with `args`, which fails for a subclass whose constructor takes other arguments.
        return _blank_error, (type(self), self.args), self.__dict__


def _blank_error(kind: type[AgentError], args: tuple[Any, ...]) -> AgentError:
    """An error whose constructor has not run. Pickles name this function."""
    return kind.__new__(kind, *args)


class ConfigError(AgentError):
    """A setting, tool, prompt or saved document is wrong."""


class RequestForbidden(ConfigError):
    """`forbid_requests` stopped a request. It passes through tool calls, so that the test sees it."""


class WrongUser(ConfigError):
    """A conversation or a run was opened without its user, or for another."""


class ModelError(AgentError):
    """A provider did not give a whole, readable reply.

    A model raises it for one attempt. It reaches the caller only after any retries and fallbacks. Each keyword sets the
    attribute of the same name.
    """

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        status: int | None = None,
        retry_after_s: float | None = None,
        prompt_refused: bool = False,
        refused_for: RefusedFor | None = None,
        bad_call: bool = False,
        adaptation: Adaptation | None = None,
        usage: Any = None,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        """Whether the same request may succeed later. `Retry` follows this, unless the policy has `retry_on`."""
        self.status = status
        """The HTTP status of the failure, if it had one."""
        usable = isinstance(retry_after_s, int | float) and 0 <= retry_after_s < float("inf")
        self.retry_after_s = retry_after_s if usable else None
        """The seconds that the host asked to wait. `None` if it named none, or a negative or infinite number."""
        self.prompt_refused = prompt_refused
        """The request's content was refused, so the same content would be refused again."""
        self.refused_for = refused_for
        """With `prompt_refused`: what was wrong with the content, if that is known."""
        self.bad_call = bad_call
        """The model wrote a tool call that could not be read, so it is told and asked again."""
        self.adaptation = adaptation
        """A change with which the host may take the request."""
        self.usage = usage
        """The `Usage` that the provider reported before it failed, or `None`."""
        self.causes: tuple[ModelError, ...] = ()
        """Each model's error, when every model of a fallback chain has failed."""


class ContextOverflow(ModelError):
    """The prompt does not fit the model's context window."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message, status=status, prompt_refused=True, refused_for="length")
        self.context_window: int | None = None
        """The window, in tokens, of the model that overflowed. `None` if it is not known."""


class LimitExceeded(AgentError):
    """The next piece of work would pass one of the `RunLimits`. `resume` with a higher limit goes on."""

    def __init__(self, limit: str, value: float, run_id: str | None = None) -> None:
        super().__init__(limit, value, run_id)
        self.limit = limit
        """The name of the field of `RunLimits`, such as `"max_tool_calls"`."""
        self.value = value
        """What that limit was set to."""
        self.run_id = run_id
        """The run whose limit it is: a sub-agent also spends its ancestors'."""

    def __str__(self) -> str:
        return f"the run reached its limit {self.limit}={self.value:g}"


class CapReached(LimitExceeded):
    """The `max_cost_usd` of `Agent.map` left an item unstarted or unfinished. A higher cap lets the job go on."""

    def __init__(self, cap_usd: float, spent_usd: float, run_id: str | None = None) -> None:
        super().__init__("max_cost_usd", cap_usd, run_id)
        self.spent_usd = spent_usd
        """What the job had spent by then, in all of its runs."""

    def __str__(self) -> str:
        return (
            f"the job has spent ${self.spent_usd:.4g} of its ${self.value:g}, which may not leave enough for this item"
        )


class EmptyResponse(AgentError):
    """The final reply was empty, and `error_on_empty_response` is on."""


class StructuredOutputError(AgentError):
    """The answer does not have the form that was asked for."""


class UnknownTool(AgentError):
    """The model called a tool that does not exist, and `unknown_tool` is `FAIL`."""


class InvalidToolArgs(AgentError):
    """The model's arguments are invalid, and `invalid_args` is `FAIL`."""


class IncompleteRun(AgentError):
    """`RunResult.output` was read, and the run has no whole answer."""


class ConversationBusy(AgentError):
    """Another run holds the conversation, or took it after this run's lease had lapsed."""


class InboxFull(AgentError):
    """A conversation has as many undelivered messages as it may. The new one was not stored."""


class ProcessDied(AgentError):
    """A `Worker` marked a run failed, because its process died each time that it was tried."""


class StoreError(AgentError):
    """A store cannot be opened, read or written. Whatever it had acknowledged is kept."""


class EventsUnavailable(StoreError):
    """There is no such run, or the events that were asked for have expired or were never kept."""


def never_began(error: BaseException) -> bool:
    """Whether `error` kept a run from starting, as opposed to ending one that had started."""
    return isinstance(error, ConfigError) and error.partial is None


class PromptChanged(AgentError):
    """A side call with `after=` did not begin as the last turn's request did, so it was not sent."""
