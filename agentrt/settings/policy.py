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
from agentrt.core.fields import Checked, flag, group, integer, member, number, settable, setting, text
from agentrt.core.request import Model
from agentrt.schema.formats import ResponseFormat
from agentrt.settings.base import Settings


@frozen(kw_only=True, slots=False)
class RunLimits(Checked):
    """Hard limits, checked before the work. Passing one raises `LimitExceeded`."""

    max_model_calls: int | None = setting(integer(0), None)
    max_tool_calls: int | None = setting(integer(0), None)
    max_wall_clock_s: float | None = setting(number(0), None)
    max_tool_concurrency: int = setting(integer(1), 16)
    max_depth: int = setting(integer(0), 8)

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
    RETURN_ERROR = "return_error"
    FAIL = "fail"


@frozen
class Rewrite(Checked):
    """Send a call of an unknown tool to the tool `name`."""

    name: str = setting(text)


class InvalidArgsPolicy(enum.Enum):
    RETURN_ERROR = "return_error"
    FAIL = "fail"
    NORMALIZE = "normalize"


def _retry_on(value: Any) -> Any:
    if callable(value) and not isinstance(value, type) and not inspect.iscoroutinefunction(value):
        return value
    if not isinstance(value, list | tuple | set | frozenset) or any(type(status) is not int for status in value):
        raise ValueError("a sync function of the ModelError, or a list of HTTP statuses")
    return tuple(sorted(value))


@frozen(kw_only=True)
class RetryPolicy(Checked):
    max_attempts: int = setting(integer(1), 4)
    initial_backoff_s: float = setting(number(0), 0.5)
    multiplier: float = setting(number(1), 2)
    max_backoff_s: float = setting(number(0), 30)
    jitter: bool = setting(flag, True)
    retry_on: Callable[[ModelError], bool] | Collection[int] | None = setting(_retry_on, None)


def _models(value: Any) -> tuple[Model | str, ...]:
    if not isinstance(value, list | tuple) or not value or not all(isinstance(item, str | Model) for item in value):
        raise ValueError('a list of one or more models or "host:model" names')
    return tuple(value)


@frozen
class FallbackPolicy(Checked):
    models: Sequence[Model | str] = setting(_models)


def _unknown_tool(value: Any) -> Any:
    try:
        if isinstance(value, Rewrite | Mapping):
            return group(Rewrite)(value)
        return member(UnknownToolPolicy)(value)
    except ValueError as wanted:
        raise ValueError(f"{wanted}, or a Rewrite") from None


@frozen(kw_only=True)
class RunPolicy(Settings):
    limits: RunLimits = setting(group(RunLimits), RunLimits())
    unknown_tool: UnknownToolPolicy | Rewrite = setting(_unknown_tool, UnknownToolPolicy.RETURN_ERROR)
    invalid_args: InvalidArgsPolicy = setting(member(InvalidArgsPolicy), InvalidArgsPolicy.RETURN_ERROR)
    retry: RetryPolicy = setting(group(RetryPolicy), RetryPolicy())
    fallback: FallbackPolicy | None = setting(group(FallbackPolicy), None)
    default_response_format: ResponseFormat | None = setting(group(ResponseFormat), None)
    capture: PayloadCapture = setting(group(PayloadCapture), PayloadCapture())
    cache: CachePolicy = setting(group(CachePolicy), CachePolicy())
    error_on_empty_response: bool = setting(flag, False)
    truncated_empty_retries: int = setting(integer(0), 1)


class PolicyChanges(TypedDict, total=False):
    """The fields of `RunPolicy` to change for one run."""

    limits: RunLimits | Mapping[str, float | None]
    unknown_tool: UnknownToolPolicy | Rewrite | str
    invalid_args: InvalidArgsPolicy | str
    retry: RetryPolicy | Mapping[str, Any]
    fallback: FallbackPolicy | Mapping[str, Any] | None
    default_response_format: ResponseFormat | None
    capture: PayloadCapture | Mapping[str, bool]
    cache: CachePolicy | Mapping[str, Any]
    error_on_empty_response: bool
    truncated_empty_retries: int
