"""What layers, guards and meters are given, and the shapes that they have."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeAlias, overload, runtime_checkable

from attrs import define

from agentrt.core.entries import Entry, Spend
from agentrt.core.events import Event
from agentrt.core.messages import Note, Prompt, Response, ToolCall, ToolResult
from agentrt.core.request import Model, Request
from agentrt.core.tool import Deps, Tool
from agentrt.core.usage import Usage
from agentrt.core.verdicts import StopCause, Verdict
from agentrt.history.estimate import prompt_tokens
from agentrt.history.transcript import Transcript
from agentrt.settings.config import AgentConfig
from agentrt.settings.policy import RunPolicy

P = ParamSpec("P")


class RunContext(ABC, Generic[Deps]):
    run_id: str
    parent_run_id: str | None
    deps: Deps
    tenant: str | None
    config: AgentConfig
    policy: RunPolicy
    transcript: Transcript
    conversation_id: str
    tools: tuple[Tool, ...]
    output_validator: OutputValidator | None
    deadline: float | None
    """When `max_wall_clock_s` runs out, on the event loop's clock."""

    @property
    def usage(self) -> Usage:
        """The sum over every attempt so far."""
        return self.transcript.run.usage

    @abstractmethod
    def check_deadline(self) -> None:
        """Raise `LimitExceeded` if no more work may start."""

    @abstractmethod
    def take_tool_calls(self, wanted: int) -> int:
        """How many of them `max_tool_calls` allows, which are then counted. Raises `LimitExceeded` if none."""

    @abstractmethod
    def is_ended_by(self, error: BaseException) -> bool:
        """Whether `error`, raised inside a tool, is a limit of this run or of an ancestor."""

    @overload
    def emit(self, event: str, /, data: Any = None) -> None: ...
    @overload
    def emit(
        self, event: Callable[Concatenate[str, str | None, int, float, P], Event], /, *args: P.args, **kwargs: P.kwargs
    ) -> None: ...
    @abstractmethod
    def emit(self, event: Any, /, *args: Any, **kwargs: Any) -> None:
        """Emit a `Custom` event, given a name; or a typed one, given its class and its own fields."""

    @abstractmethod
    async def append(self, *entries: Entry) -> None:
        """Add entries to the transcript, and wait until they are durable."""

    @abstractmethod
    async def side_call(
        self,
        prompt: Prompt,
        *,
        purpose: str,
        system: str | None = None,
        model: Model | str | None = None,
        max_tokens: int | None = None,
    ) -> Response:
        """Ask a model something apart from the conversation. It passes every layer, is billed, and never streams."""

    @abstractmethod
    def resolve_model(self, model: Model | str) -> Model:
        """The agent's model object for a name."""

    def __repr__(self) -> str:
        return f"RunContext(run_id={self.run_id!r})"


@define(eq=False)
class Claim:
    """An attempt that is about to be sent."""

    request: Request
    ctx: RunContext
    max_tokens: int | None
    """The cap that will be sent. A meter may lower it."""
    limited_by: StopCause | None = None
    """The budget that lowered the cap. If the cap cuts the reply, the run ends for this cause."""
    implicit_cap: bool = False
    """The request had no cap, so a reply that is cut by this one may be asked for again with a larger."""

    @cached_property
    def input_tokens(self) -> int:
        """A generous estimate."""
        return prompt_tokens(self.request, self.ctx.transcript, generous=True)


@runtime_checkable
class Meter(Protocol):
    """Sees every attempt. Each `reserve` that returns is followed by exactly one `settle`."""

    async def reserve(self, claim: Claim) -> None:
        """Wait, lower `claim.max_tokens`, or raise a verdict or an error to keep the attempt from starting."""

    async def settle(self, claim: Claim, spend: Spend | None) -> None:
        """`spend` is `None` if the attempt was never sent."""


CallNext: TypeAlias = Callable[[Request], Awaitable[Response]]
Layer: TypeAlias = Callable[[Request, RunContext, CallNext], Awaitable[Response]]
CallTool: TypeAlias = Callable[[ToolCall], Awaitable[ToolResult]]
ToolLayer: TypeAlias = Callable[[ToolCall, RunContext, CallTool], Awaitable[ToolResult]]
OutputValidator: TypeAlias = Callable[[Any, RunContext], object]
Guard: TypeAlias = Callable[[RunContext], Awaitable[Note | Verdict | None]]
