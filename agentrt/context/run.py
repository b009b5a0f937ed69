"""`RunContext`: a run as its layers, guards, meters and toolsets see it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, Generic, ParamSpec, TypeAlias, overload

from typing_extensions import TypeVar

from agentrt.core.entries import Entry
from agentrt.core.events import Event
from agentrt.core.messages import Prompt, Response, UserMessage
from agentrt.core.request import AnswerFormat, Model, Request
from agentrt.core.tool import Tool
from agentrt.core.usage import Usage
from agentrt.history.conversation import Conversation
from agentrt.history.transcript import Transcript
from agentrt.settings.config import AgentConfig
from agentrt.settings.policy import RunPolicy

Deps = TypeVar("Deps", default=Any)
"""The type of what a run is given as `deps=`."""
P = ParamSpec("P")


class RunContext(ABC, Generic[Deps]):
    """The run that is under way. Layers, guards, toolsets, validators and `instructions` get it as `ctx`.

    ```python
    async def stop_when_wordy(ctx: RunContext) -> Stop | None:
        if ctx.usage.output_tokens > 10_000:
            return Stop(StopCause.OUTPUT_TOKEN_BUDGET)
        return None


    agent = Agent(model, guards=[stop_when_wordy])
    ```
    """

    run_id: str
    """The run's id, which stays the same when it is resumed."""
    parent_run_id: str | None
    """In a sub-agent, the id of the run that called it."""
    conversation_id: str
    """The id of the run's conversation."""
    conversation: Conversation
    """The run's conversation or, in a sub-agent, that of the first run. While the run holds it, use `send`."""
    tenant: str | None
    """Whose conversation it is."""
    user: str | None
    """The conversation's user, if it has one."""
    agent: str | None
    """The name of the active agent, if it has one. A handoff changes it, and the settings and tools below."""
    deps: Deps
    """What was passed to the run as `deps=`."""
    config: AgentConfig
    """The agent's `AgentConfig`, with this run's changes."""
    policy: RunPolicy
    """The agent's `RunPolicy`, with this run's changes."""
    transcript: Transcript
    """Every entry of the conversation so far. `transcript.run` is the state of this run."""
    tools: tuple[Tool, ...]
    """The agent's tools, with those that its toolsets gave for this turn."""
    response_format: AnswerFormat | None
    """The form that the run's answer must take, if it has one."""
    output_validator: OutputValidator | None
    """The agent's check of the answer."""
    deadline: float | None
    """When `max_wall_clock_s` runs out, on the event loop's clock. `None` if there is no such limit."""

    @property
    def usage(self) -> Usage:
        """The tokens of every attempt of the run so far."""
        return self.transcript.run.totals.usage

    @abstractmethod
    def check_deadline(self) -> None:
        """Raise `LimitExceeded` if no more work may start."""

    @abstractmethod
    def is_ended_by(self, error: BaseException) -> bool:
        """Whether `error`, raised inside a tool, ends the run, as a limit of this run or of an ancestor does."""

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
        after: Request | None = None,
    ) -> Response:
        """Ask a model something apart from the conversation. It passes every layer, is billed, and never streams.

        With `after`, the request of the last turn, `prompt` goes at the end of that request, which the host has cached.
        Its tools are listed and never run, and its response format and hosted tools are left out. If the layers do not
        then give the prompt that the last turn sent, nothing is sent and `PromptChanged` is raised.
        """

    @abstractmethod
    async def rehearse(self, request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Request | None:
        """`request` as the application's own layers would pass it on, or `None` if one replies by itself.

        A layer gives its own `call_next`, and only the layers inside that take part. Nothing is sent: each of them is
        stopped in its `call_next`, as by a cancellation.
        """

    @abstractmethod
    def resolve_model(self, model: Model | str) -> Model:
        """The agent's model object for a name."""

    def result_limit(self) -> int | None:
        """`max_result_chars` as it holds for the active agent's models. `None` if there is no limit."""
        return self.policy.limits.max_result_chars

    def __repr__(self) -> str:
        return f"RunContext(run_id={self.run_id!r})"


OutputValidator: TypeAlias = Callable[[Any, RunContext], object]
"""Checks a run's answer: `fn(value, ctx)`, sync or async."""
InputValidator: TypeAlias = Callable[[UserMessage, RunContext], object]
"""Checks a user's message before any model sees it: `fn(message, ctx)`, sync or async."""
