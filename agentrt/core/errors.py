"""The error tree. An error's text is for the caller; events, logs and `repr` show only its class."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

RefusedFor: TypeAlias = Literal["media", "length", "content"]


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


class ConfigError(AgentError):
    """A setting, tool, prompt or saved document is wrong."""


class ModelError(AgentError):
    """A provider did not give a whole, readable reply."""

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
        self.status = status
        usable = isinstance(retry_after_s, int | float) and 0 <= retry_after_s < float("inf")
        self.retry_after_s = retry_after_s if usable else None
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
        """Each model's error, when a whole fallback chain has failed."""


class ContextOverflow(ModelError):
    """The prompt does not fit the model's context window."""

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message, status=status, prompt_refused=True, refused_for="length")
        self.context_window: int | None = None
        """That of the model which overflowed, if it is known."""


class LimitExceeded(AgentError):
    """The next piece of work would pass one of the `RunLimits`, whose name is `limit`."""

    def __init__(self, limit: str, value: float, run_id: str | None = None) -> None:
        super().__init__(limit, value, run_id)
        self.limit = limit
        self.value = value
        self.run_id = run_id
        """The run whose limit it is: a sub-agent also spends its ancestors'."""

    def __str__(self) -> str:
        return f"the run reached its limit {self.limit}={self.value:g}"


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
    """Another run holds the conversation."""


class StoreError(AgentError):
    """A store cannot be opened, read or written. Whatever it had acknowledged is kept."""


class EventsUnavailable(StoreError):
    """There is no such run, or the events that were asked for have expired or were never kept."""


def never_began(error: BaseException) -> bool:
    """Whether a run was refused before its start."""
    return isinstance(error, ConfigError) and error.partial is None
