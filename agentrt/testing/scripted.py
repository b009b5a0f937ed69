"""A model that follows a script."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeAlias

from attrs import evolve, field, frozen

from agentrt._util.awaiting import awaited
from agentrt._util.jsonio import dumps
from agentrt.core.errors import ConfigError
from agentrt.core.hosted import Citation, Hosted, HostedCall
from agentrt.core.media import Media
from agentrt.core.messages import Finish, Response, ToolCall, new_call_id
from agentrt.core.prices import Pricing
from agentrt.core.request import Model, Request, Sink
from agentrt.core.usage import Usage


def call(name: str, arguments: dict[str, Any] | str | None = None, /, **keywords: Any) -> ToolCall:
    """A tool call for a script, such as `call("add", a=2, b=3)`. It gets a new id each time that it is sent.

    Args:
        name: The tool's name, which need not exist.
        arguments: A dict, or the JSON text as a model wrote it, which need not be valid.
        **keywords: More arguments. They are ignored if `arguments` is text.
    """
    if isinstance(arguments, str):
        return ToolCall.parse("", name, arguments)
    return ToolCall("", name, {**(arguments or {}), **keywords})


@frozen
class Reply:
    """A step of a script, for when plain text or a call cannot say enough: pieces, timing, usage or a failure.

    ```python
    from agentrt import ModelError
    from agentrt.testing import Reply, ScriptedModel, call

    looks_up = Reply("Let me look.", [call("look_up", order_id="7")], delay_s=0.2)
    breaks_off = Reply(["It is ", "on its w"], gap_s=0.05, error=ModelError("The stream was cut."))
    model = ScriptedModel([looks_up, breaks_off])
    ```

    The model waits `delay_s`, and streams `reasoning`, `text` (with `gap_s` after each piece) and `calls`. Then it
    raises `error`, or returns a reply with `finish` and `usage`.
    """

    text: str | Sequence[str] = ""
    """What the model says. A string is streamed as one delta, and a list as one delta for each item."""
    calls: Sequence[ToolCall] = ()
    """The tool calls, each made with `call`."""
    reasoning: str = field(default="", kw_only=True)
    """The model's reasoning, streamed as one delta before the text."""
    finish: Finish = field(default="stop", kw_only=True)
    """Why the reply ends; `"length"` plays a cut one. With calls, the default `"stop"` becomes `"tool_calls"`."""
    usage: Usage = field(default=Usage(input_tokens=10, output_tokens=5), kw_only=True)
    """The tokens that the model reports. By default 10 of input and 5 of output."""
    citations: Sequence[Citation] = field(default=(), kw_only=True)
    """The reply's sources."""
    hosted_calls: Sequence[HostedCall] = field(default=(), kw_only=True)
    """The calls that the host is to have run."""
    media: Sequence[Media] = field(default=(), kw_only=True)
    """The images that the model is to have made."""
    delay_s: float = field(default=0, kw_only=True)
    """Seconds to wait before anything is sent."""
    gap_s: float = field(default=0, kw_only=True)
    """Seconds to wait after each text delta."""
    error: BaseException | None = field(default=None, kw_only=True)
    """Raised after the deltas, in place of the reply."""


Step: TypeAlias = str | ToolCall | Sequence[ToolCall] | Reply | BaseException
"""What the model does with one request: say this text, make these calls, give this reply or raise this error."""
Script: TypeAlias = Callable[[Request], Step | Awaitable[Step]]
"""A sync or async function that chooses a step from the request."""


class ScriptedModel(Model):
    """A model for tests. It replies to each request with the next step of its script, and needs no network.

    ```python
    from agentrt import Agent
    from agentrt.testing import ScriptedModel, call

    def add(a: int, b: int) -> int:
        return a + b

    model = ScriptedModel([call("add", a=2, b=3), "It is 5."])
    result = await Agent(model, tools=[add]).run("What is 2 + 3?")
    assert result.output == "It is 5."
    assert model.requests[1].messages[-1].text == "5"
    ```

    Args:
        script: The steps, one for each attempt. A step is text, a `call`, a list of calls, a `Reply`, an exception to
            raise, or a sync or async function of the request that gives one of those. Such a function may also stand
            for the entire script. A list that runs out raises `AssertionError`.
        name: The model's name in replies and events.
        context_window: The window in tokens. By default it is unknown, and no prompt is too long.
        prices: What its tokens cost. Without them a run's `cost_usd` is `None`.
    """

    def __init__(
        self,
        script: Iterable[Step | Script] | Script,
        *,
        name: str = "scripted",
        context_window: int | None = None,
        prices: Pricing | None = None,
    ) -> None:
        self.name = name
        """The model's name in replies and events."""
        if isinstance(context_window, str):
            raise ConfigError(f"a ScriptedModel's context_window is a number of tokens, not {context_window!r}")
        self.context_window = context_window
        """The window in tokens, or `None` if it is unknown."""
        self.prices = prices
        """What its tokens cost, or `None` if that is unknown."""
        self.requests: list[Request] = []
        """Every request that has reached the model, oldest first. Retries and side calls are among them."""
        self._function: Script | None = None
        self._steps: deque[Step | Script] = deque()
        if callable(script):
            self._function = script
        elif isinstance(script, str):
            self._steps.append(script)
        else:
            self._steps.extend(script)

    @property
    def identity(self) -> str:
        """Scripted models with one name count as the same model in cache keys."""
        return f"scripted {self.name}"

    @property
    def account(self) -> int:
        """Each object has its own, so that no two tests share a breaker or a rate limit."""
        return id(self)

    def lack_of(self, tool: Hosted, request: Request) -> str | None:
        """It has every hosted tool. A `Reply` says what they did."""
        return None

    async def complete(self, request: Request, sink: Sink) -> Response:
        """Play the next step. Raises `AssertionError` if there is none, and `ConfigError` if it is not a step."""
        self.requests.append(request)
        reply = await self._next(request)
        await asyncio.sleep(reply.delay_s)
        sink.reasoning(reply.reasoning)
        pieces = [reply.text] if isinstance(reply.text, str) else reply.text
        for piece in pieces:
            sink.text(piece)
            await sink.drain()
            if reply.gap_s:
                await asyncio.sleep(reply.gap_s)
        calls = tuple(evolve(made, id=made.id or new_call_id()) for made in reply.calls)
        for index, made in enumerate(calls):
            sink.tool_call(index, made.name, made.malformed or dumps(made.arguments).decode())
        if reply.error is not None:
            # An error with nothing before it plays a request that the host refused, so no tokens are charged.
            sink.sent = bool(reply.reasoning or reply.text or calls)
            raise reply.error
        finish = reply.finish
        if calls and finish == "stop":
            finish = "tool_calls"
        return Response(
            "".join(pieces),
            reply.reasoning,
            calls,
            finish,
            reply.usage,
            self.name,
            citations=reply.citations,
            hosted_calls=reply.hosted_calls,
            media=reply.media,
        )

    async def _next(self, request: Request) -> Reply:
        if self._function is None and not self._steps:
            raise AssertionError(f"the script of {self.name} has no step for request {len(self.requests)}")
        step: Any = self._function or self._steps.popleft()
        if callable(step):
            step = await awaited(step(request))
        match step:
            case Reply():
                return step
            case str():
                return Reply(step)
            case ToolCall():
                return Reply(calls=[step])
            case BaseException():
                return Reply(error=step)
            case [*calls] if all(isinstance(item, ToolCall) for item in calls):
                return Reply(calls=calls)
        raise ConfigError(
            f"a step is text, a call, a list of calls, a Reply or an exception, not {step!r}; "
            "for a typed answer, give its JSON as text"
        )
