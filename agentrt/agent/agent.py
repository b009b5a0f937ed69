"""`Agent`: a model, tools and settings. It holds no run state, so one instance serves any number of runs."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, Unpack, overload

from typing_extensions import TypeForm, TypeVar

from agentrt.agent import assembly
from agentrt.agent.file import agent_keywords
from agentrt.agent.models import Models
from agentrt.agent.options import Capture, ResumeOptions, RunOptions, StartOptions, StreamOptions, StreamResumeOptions
from agentrt.agent.start import Start
from agentrt.agent.subagent import Delegate
from agentrt.context.layers import Guard, Layer, ToolLayer
from agentrt.context.meters import Meter, ToolCallMeter
from agentrt.context.result import Output, RunResult
from agentrt.context.run import Deps, RunContext
from agentrt.core.caching import ResponseCache
from agentrt.core.capture import PayloadCapture
from agentrt.core.errors import ConfigError
from agentrt.core.events import Event
from agentrt.core.fields import check_keys, checked, flag, group, instance, optional, text
from agentrt.core.messages import Prompt, UserMessage
from agentrt.core.request import Model
from agentrt.core.tool import Tool
from agentrt.guards.date import Clock, system_clock
from agentrt.history.conversation import Conversation
from agentrt.runtime.blueprint import AgentFunction, Blueprint
from agentrt.runtime.bus import Bus, Subscription
from agentrt.runtime.handle import RunHandle
from agentrt.schema.formats import format_for
from agentrt.settings.config import AgentConfig
from agentrt.settings.files import naming
from agentrt.settings.policy import RunPolicy
from agentrt.tools.function import ToolOptions, is_async
from agentrt.tools.toolset import ToolLike, Toolset, as_sources

T = TypeVar("T")


_RUN_KEYWORDS = (*RunOptions.__annotations__, "output_type")


class Agent(Generic[Deps, Output]):
    def __init__(
        self,
        model: Model | str,
        *,
        tools: Iterable[ToolLike | Toolset[Deps]] = (),
        config: AgentConfig | None = None,
        policy: RunPolicy | None = None,
        instructions: assembly.Instructions | None = None,
        output_type: TypeForm[Output] | None = None,
        output_validator: Callable[[Output, RunContext[Deps]], object] | None = None,
        middleware: Iterable[Layer] = (),
        tool_middleware: Iterable[ToolLayer] = (),
        stack: Callable[[list[Layer]], Iterable[Layer]] | None = None,
        guards: Iterable[Guard] = (),
        meters: Iterable[Meter | ToolCallMeter] = (),
        subscribers: Iterable[Callable[[Event], object]] = (),
        observers: Iterable[Callable[[Event], object]] = (),
        cache: ResponseCache | None = None,
        clock: Clock | None = system_clock,
        name: str | None = None,
    ) -> None:
        if not isinstance(instructions, str):
            _function("instructions", instructions, 1)
        layers = assembly.layers(_functions("middleware", middleware, 3), cache)
        if stack is not None:
            layers = _functions("stack", _function("stack", stack, 1)(layers), 3)
        self._clock: Clock | None = _function("clock", clock, 0)
        self._models = Models()
        given_meters = _meters(meters)
        blueprint = Blueprint(
            name=checked("name", optional(text), name),
            model=self._models.resolve(model),
            tool_sources=as_sources(tools),
            config=checked("config", group(AgentConfig), {} if config is None else config),
            policy=checked("policy", group(RunPolicy), {} if policy is None else policy),
            output_format=None if output_type is None else format_for(output_type),
            output_validator=_function("output_validator", output_validator, 2),
            layers=tuple(layers),
            guards=tuple(assembly.guards(_functions("guards", guards, 1), clock)),
            meters=tuple(meter for meter in given_meters if isinstance(meter, Meter)),
            tool_call_meters=tuple(meter for meter in given_meters if isinstance(meter, ToolCallMeter)),
            system_prompt="",
            instructions=partial(assembly.instructions_for, instructions),
            tool_layers=tuple(_functions("tool_middleware", tool_middleware, 3)),
            resolve_model=self._models.resolve,
            bus=Bus(_observers(observers), _functions("subscribers", subscribers, 1)),
        )
        self._blueprint = assembly.complete(blueprint)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **keywords: Any) -> Agent[Any, Any]:
        """An agent from a file's `model`, `name`, `[config]` and `[policy]`, with other keywords such as `tools`."""
        keywords = agent_keywords(Path(checked("path", instance(str | os.PathLike, "a path"), path)), keywords)
        with naming(path):
            return cls(**keywords)

    @property
    def name(self) -> str | None:
        return self._blueprint.name

    @property
    def model(self) -> Model:
        return self._blueprint.model

    @property
    def tools(self) -> tuple[Tool, ...]:
        return self._blueprint.tools

    @property
    def config(self) -> AgentConfig:
        return self._blueprint.config

    @property
    def policy(self) -> RunPolicy:
        return self._blueprint.policy

    @overload
    async def run(
        self, prompt: Prompt, *, output_type: TypeForm[T], **options: Unpack[StartOptions[Deps]]
    ) -> RunResult[T]: ...
    @overload
    async def run(self, prompt: Prompt, **options: Unpack[StartOptions[Deps]]) -> RunResult[Output]: ...
    async def run(self, prompt: Prompt, **options: Any) -> RunResult[Any]:
        """Run to the end and return the result."""
        async with self._handle(UserMessage.of(prompt), options.pop("conversation", None), options) as run:
            return await run.result()

    @overload
    def stream(
        self, prompt: Prompt, *, output_type: TypeForm[T], **options: Unpack[StreamOptions[Deps]]
    ) -> RunHandle[T]: ...
    @overload
    def stream(self, prompt: Prompt, **options: Unpack[StreamOptions[Deps]]) -> RunHandle[Output]: ...
    def stream(self, prompt: Prompt, **options: Any) -> RunHandle[Any]:
        """Use as `async with agent.stream(...) as run`. Leaving the block cancels a run that has not ended."""
        return self._handle(UserMessage.of(prompt), options.pop("conversation", None), options, streamed=True)

    @overload
    async def resume(
        self, conversation: Conversation, *, output_type: TypeForm[T], **options: Unpack[ResumeOptions[Deps]]
    ) -> RunResult[T]: ...
    @overload
    async def resume(self, conversation: Conversation, **options: Unpack[ResumeOptions[Deps]]) -> RunResult[Output]: ...
    async def resume(self, conversation: Conversation, **options: Any) -> RunResult[Any]:
        """Go on with the conversation's last run: the same id, overrides and totals."""
        async with self._handle(None, conversation, options) as run:
            return await run.result()

    @overload
    def stream_resume(
        self, conversation: Conversation, *, output_type: TypeForm[T], **options: Unpack[StreamResumeOptions[Deps]]
    ) -> RunHandle[T]: ...
    @overload
    def stream_resume(
        self, conversation: Conversation, **options: Unpack[StreamResumeOptions[Deps]]
    ) -> RunHandle[Output]: ...
    def stream_resume(self, conversation: Conversation, **options: Any) -> RunHandle[Any]:
        """`resume`, with the events of `stream`."""
        return self._handle(None, conversation, options, streamed=True)

    @overload
    def run_sync(
        self, prompt: Prompt, *, output_type: TypeForm[T], **options: Unpack[StartOptions[Deps]]
    ) -> RunResult[T]: ...
    @overload
    def run_sync(self, prompt: Prompt, **options: Unpack[StartOptions[Deps]]) -> RunResult[Output]: ...
    def run_sync(self, prompt: Prompt, **options: Any) -> RunResult[Any]:
        """`run`, for a script with no event loop."""
        if _has_running_loop():
            raise ConfigError("run_sync cannot be used inside an event loop; use `await agent.run(...)`")

        async def run_and_flush() -> Any:
            try:
                return await self.run(prompt, **options)
            finally:
                await self._blueprint.bus.flush()

        result: RunResult[Any] = asyncio.run(run_and_flush())
        return result

    def as_tool(self, **options: Unpack[ToolOptions]) -> Tool:
        """This agent as a tool that takes a `task`. Give it a `description`; the other options are those of `tool`."""
        if not options.get("description"):
            raise ConfigError("as_tool needs a description, which tells the model what the agent is for")
        return Delegate(self._blueprint, self._clock, self.aclose).as_tool(dict(options))

    def subscribe(self, *, capture: Capture = None) -> Subscription:
        """Use as `async with agent.subscribe() as events`, for the events of every run but their deltas."""
        return Subscription(self._blueprint.bus, _capture(capture))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Let async subscribers catch up, and release connections. The agent may be used again."""
        await self._blueprint.bus.flush()
        await self._models.aclose()
        for tool in self.tools:
            if isinstance(tool.fn, AgentFunction):
                await tool.fn.aclose()

    def _handle(
        self,
        prompt: UserMessage | None,
        conversation: Conversation | None,
        options: dict[str, Any],
        *,
        streamed: bool = False,
    ) -> RunHandle[Any]:
        capture = options.pop("capture", None) if streamed else None
        children = checked("children", flag, options.pop("children", False)) if streamed else False
        keywords = (*_RUN_KEYWORDS, "conversation" if prompt else "approvals")
        check_keys("a run", options, keywords, "A setting goes in config= or policy=.")
        if conversation is None and prompt is not None:
            conversation = Conversation()
        conversation = checked("conversation", instance(Conversation, "a Conversation"), conversation)
        start = Start(
            self._blueprint, self._clock, prompt, conversation, options, streamed, _capture(capture), children=children
        )
        return RunHandle(conversation, start.prepare, children=children)


def _has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _capture(capture: Capture) -> PayloadCapture | None:
    return None if capture is None else checked("capture", group(PayloadCapture), capture)


def _list(name: str, items: Any) -> list[Any]:
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise ConfigError(f"{name} must be a list, not {type(items).__name__}")
    return list(items)


def _function(name: str, fn: Any, arguments: int) -> Any:
    return None if fn is None else _functions(name, [fn], arguments)[0]


def _functions(name: str, items: Any, arguments: int) -> list[Any]:
    functions = _list(name, items)
    for fn in functions:
        try:
            inspect.signature(fn).bind(*range(arguments))
        except TypeError:
            raise ConfigError(f"{name}: {fn!r} is not a function of {arguments} positional argument(s)") from None
        except ValueError:
            continue  # Some built-in functions have no signature to check.
    return functions


def _observers(given: Any) -> list[Any]:
    observers = _functions("observers", given, 1)
    if any(map(is_async, observers)):
        raise ConfigError("an observer is called inline, so it cannot be async; make it a subscriber")
    return observers


def _meters(given: Any) -> list[Meter | ToolCallMeter]:
    meters = _list("meters", given)
    for meter in meters:
        checked("each of meters", instance((Meter, ToolCallMeter), "a Meter"), meter)
        if isinstance(meter, Meter) and not (is_async(meter.reserve) and is_async(meter.settle)):
            raise ConfigError("a meter's reserve and settle must be async")
        if isinstance(meter, ToolCallMeter) and not (is_async(meter.reserve_calls) and is_async(meter.settle_calls)):
            raise ConfigError("a meter's reserve_calls and settle_calls must be async")
    return meters
