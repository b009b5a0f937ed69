"""A model that follows a script."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeAlias

from attrs import field, frozen

from agentrt._util.awaiting import awaited
from agentrt._util.jsonio import dumps
from agentrt.core.errors import ConfigError
from agentrt.core.messages import Finish, Response, ToolCall, new_call_id
from agentrt.core.prices import Pricing
from agentrt.core.request import Model, Request, Sink
from agentrt.core.usage import Usage


def call(name: str, arguments: dict[str, Any] | str | None = None, /, **keywords: Any) -> ToolCall:
    """A tool call for a script. A string is the JSON text as a model wrote it, which need not be valid."""
    if isinstance(arguments, str):
        return ToolCall.parse("", name, arguments)
    return ToolCall("", name, {**(arguments or {}), **keywords})


@frozen
class Reply:
    """One step of a script, in full."""

    text: str | Sequence[str] = ""
    """A list is streamed as one delta an item."""
    calls: Sequence[ToolCall] = ()
    reasoning: str = field(default="", kw_only=True)
    finish: Finish = field(default="stop", kw_only=True)
    usage: Usage = field(default=Usage(input_tokens=10, output_tokens=5), kw_only=True)
    delay_s: float = field(default=0, kw_only=True)
    """Before anything is sent."""
    gap_s: float = field(default=0, kw_only=True)
    """After each text delta."""
    error: BaseException | None = field(default=None, kw_only=True)
    """Raised after the deltas, in place of the reply."""


Step: TypeAlias = str | ToolCall | Sequence[ToolCall] | Reply | BaseException
Script: TypeAlias = Callable[[Request], Step | Awaitable[Step]]


class ScriptedModel(Model):
    """Answers each request with the script's next step, or with what a function of the request gives."""

    def __init__(
        self,
        script: Iterable[Step | Script] | Script,
        *,
        name: str = "scripted",
        context_window: int | None = None,
        prices: Pricing | None = None,
    ) -> None:
        self.name, self.context_window, self.prices = name, context_window, prices
        self.requests: list[Request] = []
        self._function = script if callable(script) else None
        self._steps = deque(() if callable(script) else [script] if isinstance(script, str) else script)

    @property
    def identity(self) -> str:
        return f"scripted {self.name}"

    @property
    def account(self) -> int:
        return id(self)

    async def complete(self, request: Request, sink: Sink) -> Response:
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
        calls = tuple(ToolCall(c.id or new_call_id(), c.name, c.arguments, c.malformed) for c in reply.calls)
        for index, made in enumerate(calls):
            sink.tool_call(index, made.name, made.malformed or dumps(made.arguments).decode())
        if reply.error is not None:
            sink.sent = bool(reply.reasoning or reply.text or calls)  # An error alone stands for a refusal.
            raise reply.error
        finish = "tool_calls" if calls and reply.finish == "stop" else reply.finish
        return Response("".join(pieces), reply.reasoning, calls, finish, reply.usage, self.name)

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
        raise ConfigError(f"a step is text, a call, a list of calls, a Reply or an exception, not {step!r}")
