"""`RunPolicy`: what a run may use, what it does on failure, and what it reveals."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self, TypedDict

from attrs import frozen

from agentrt.core.caching import CachePolicy
from agentrt.core.capture import PayloadCapture
from agentrt.core.errors import ModelError
from agentrt.core.fields import Checked, flag, group, integer, member, number, positive, settable, setting, text
from agentrt.core.request import Model
from agentrt.schema.formats import ResponseFormat
from agentrt.settings.base import Settings


def _or_no_limit(value: Any) -> Any:
    try:
        return None if value is None else integer(1)(value)
    except ValueError as wanted:
        raise ValueError(f"{wanted}, or None for no limit") from None


@frozen(kw_only=True, slots=False, eq=False, repr=False)
class RunLimits(Checked):
    """Hard limits on a run, checked before the work. Passing one raises `LimitExceeded`.

    As a change for one run, it changes only the limits that it was given. To lift a limit, use a mapping.
    """

    max_model_calls: int | None = setting(integer(0), None)
    """The most attempts: retries, fallbacks, side calls and the wrap-up too. By default there is no limit."""
    max_tool_calls: int | None = setting(integer(0), None)
    """The most calls that the model may make, rejected ones too. By default there is no limit."""
    max_wall_clock_s: float | None = setting(number(0), None)
    """The most seconds of work, without the time between a stop and `resume`. By default there is no limit.

    It interrupts streams, async tools and backoff.
    """
    max_tool_concurrency: int = setting(integer(1), 16)
    """How many of a run's calls run at once, 16 by default. The others wait, and nothing is raised."""
    max_depth: int = setting(integer(0), 8)
    """The most levels of sub-agents below the run, 8 by default."""
    max_result_chars: int | None = setting(_or_no_limit, 80_000)
    """The most characters of a tool's result that the model gets whole, 80,000 by default. `None` is no limit.

    It is lowered to a quarter of a known window, at four characters a token. Of a larger result the model gets a
    preview, and reads the rest with `recall`. Nothing is raised.
    """

    def __new__(cls, **limits: Any) -> Self:
        self = super().__new__(cls, **limits)
        vars(self)["_given"] = tuple(limits)  # Only here can a limit that was given be told from its default.
        return self

    def _as_changes(self) -> Mapping[str, Any]:
        """Only the limits that were given, so that an override never lifts a cap by accident."""
        given = vars(self)["_given"]
        fields = settable(RunLimits)
        if len(given) == len(fields):  # A copy or a loaded file names them all, set or not.
            given = [name for name in given if getattr(self, name) != fields[name].default]
        return {name: getattr(self, name) for name in given}


class UnknownToolPolicy(enum.Enum):
    """What happens when the model calls a tool that does not exist. `Rewrite` is a third choice."""

    RETURN_ERROR = "return_error"
    """Reject the call, and tell the model the real names, nearest first."""
    FAIL = "fail"
    """End the run with `UnknownTool`."""


@frozen(eq=False, repr=False)
class Rewrite(Checked):
    """A value for `RunPolicy.unknown_tool` that sends each call of an unknown tool to one that exists."""

    name: str = setting(text)
    """The tool that gets such calls. Their arguments must still pass its schema."""


class InvalidArgsPolicy(enum.Enum):
    """What happens when a call's arguments are invalid. The tool never runs on them."""

    RETURN_ERROR = "return_error"
    """Reject the call, and tell the model what is wrong."""
    FAIL = "fail"
    """End the run with `InvalidToolArgs`."""
    NORMALIZE = "normalize"
    """Try repairs that lose nothing, and then do as `RETURN_ERROR` does.

    They mend JSON inside a string or a code fence, one needless wrapper key, and `"3"` for 3.
    """


def _retry_on(value: Any) -> Any:
    if callable(value) and not isinstance(value, type) and not inspect.iscoroutinefunction(value):
        return value
    if not isinstance(value, list | tuple | set | frozenset) or any(type(status) is not int for status in value):
        raise ValueError("a sync function of the ModelError, or a list of HTTP statuses")
    return tuple(sorted(value))


@frozen(kw_only=True, eq=False, repr=False)
class RetryPolicy(Checked):
    """When a failed attempt is made again, and after how long. A host's `Retry-After` replaces the backoff."""

    max_attempts: int = setting(integer(1), 4)
    """The most attempts at one request on one model, the first included. 4 by default; 1 turns retries off."""
    initial_backoff_s: float = setting(number(0), 0.5)
    """The seconds to wait before the first retry, 0.5 by default."""
    multiplier: float = setting(number(1), 2)
    """Each wait is this many times as long as the one before, 2 by default."""
    max_backoff_s: float = setting(number(0), 30)
    """The longest backoff in seconds, 30 by default."""
    jitter: bool = setting(flag, True)
    """Whether each wait is shortened at random, by up to half. On by default."""
    retry_on: Callable[[ModelError], bool] | Collection[int] | None = setting(_retry_on, None)
    """What is retried, in place of `ModelError.retryable`: a sync function of the error, or HTTP statuses."""


def _models(value: Any) -> tuple[Model | str, ...]:
    if not isinstance(value, list | tuple) or not value or not all(isinstance(item, str | Model) for item in value):
        raise ValueError('a list of one or more models or "host:model" names')
    return tuple(value)


@frozen(eq=False, repr=False)
class FallbackPolicy(Checked):
    """The models to turn to when the run's own has failed with a `ModelError`, after its retries.

    With `hedge_after_s`, they are also asked when it is slow to begin.
    """

    models: Sequence[Model | str] = setting(_models)
    """One or more models or `"host:model"` names, of any dialect, in the order in which they are tried."""
    hedge_after_s: float | None = setting(positive, None)
    """The seconds after which a model that has produced nothing is joined by the next. By default it never is.

    The first to produce wins, and the other is cancelled and charged. A request with hosted tools is not hedged.
    """


def _unknown_tool(value: Any) -> Any:
    try:
        if isinstance(value, Rewrite | Mapping):
            return group(Rewrite)(value)
        return member(UnknownToolPolicy)(value)
    except ValueError as wanted:
        raise ValueError(f"{wanted}, or a Rewrite") from None


@frozen(kw_only=True, eq=False, repr=False)
class RunPolicy(Settings):
    """What a run may use, what it does on failure, and what it reveals.

    It is frozen. A wrong value or an unknown keyword is a `ConfigError`. An enum may be given by its name, and a group
    as a mapping. A run's changes are merged at every depth.

    ```python
    policy = RunPolicy(limits=RunLimits(max_tool_calls=50), invalid_args="fail")
    agent = Agent(model, policy=policy)
    await agent.run("Hi", policy={"retry": {"max_attempts": 2}})
    ```
    """

    limits: RunLimits = setting(group(RunLimits), RunLimits())
    """Hard limits on attempts, calls, time and depth."""
    unknown_tool: UnknownToolPolicy | Rewrite = setting(_unknown_tool, UnknownToolPolicy.RETURN_ERROR)
    """What happens to a call of a tool that does not exist. By default the model is told the real names."""
    invalid_args: InvalidArgsPolicy = setting(member(InvalidArgsPolicy), InvalidArgsPolicy.NORMALIZE)
    """What happens to invalid arguments. By default they are repaired if that loses nothing, or the model is told."""
    retry: RetryPolicy = setting(group(RetryPolicy), RetryPolicy())
    """How failed attempts are made again. By default a request gets 4, with exponential backoff."""
    fallback: FallbackPolicy | None = setting(group(FallbackPolicy), None)
    """The models to try when the run's own has failed. By default there are none."""
    default_response_format: ResponseFormat | None = setting(group(ResponseFormat), None)
    """The form that answers must take, sent with every turn. By default they are plain text."""
    capture: PayloadCapture = setting(group(PayloadCapture), PayloadCapture())
    """Which payloads events and logs may hold. By default they hold none."""
    cache: CachePolicy = setting(group(CachePolicy), CachePolicy())
    """How the response cache is used, if the agent has one."""
    error_on_empty_response: bool = setting(flag, False)
    """Whether an empty final reply raises `EmptyResponse`. By default it ends the run without an error."""
    truncated_empty_retries: int = setting(integer(0), 1)
    """How often a reply that its cap cut with nothing in it is asked for again. Once by default."""


class PolicyChanges(TypedDict, total=False):
    """The fields of `RunPolicy` to change for one run."""

    limits: RunLimits | Mapping[str, float | None]
    """Changes `RunPolicy.limits` for this run. Only the limits that are given change."""
    unknown_tool: UnknownToolPolicy | Rewrite | str
    """Changes `RunPolicy.unknown_tool` for this run."""
    invalid_args: InvalidArgsPolicy | str
    """Changes `RunPolicy.invalid_args` for this run."""
    retry: RetryPolicy | Mapping[str, Any]
    """Changes `RunPolicy.retry` for this run. A mapping changes the fields that it names; an object replaces all."""
    fallback: FallbackPolicy | Mapping[str, Any] | None
    """Changes `RunPolicy.fallback` for this run. A mapping changes the fields that it names; an object replaces all."""
    default_response_format: ResponseFormat | None
    """Changes `RunPolicy.default_response_format` for this run."""
    capture: PayloadCapture | Mapping[str, bool]
    """Changes `RunPolicy.capture` for this run. A mapping changes the fields that it names; an object replaces all."""
    cache: CachePolicy | Mapping[str, Any]
    """Changes `RunPolicy.cache` for this run. A mapping changes the fields that it names; an object replaces all."""
    error_on_empty_response: bool
    """Changes `RunPolicy.error_on_empty_response` for this run."""
    truncated_empty_retries: int
    """Changes `RunPolicy.truncated_empty_retries` for this run."""
