"""`Agent`: a model, tools and settings. It holds no run state, so one instance serves any number of runs."""

from __future__ import annotations

import os
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack, overload

from typing_extensions import TypeForm, TypeVar

from agentrt._util.awaiting import has_running_loop
from agentrt.agent import assembly
from agentrt.agent.keywords import (
    checked_capture,
    checked_function,
    checked_functions,
    checked_meters,
    checked_observers,
)
from agentrt.agent.models import Models
from agentrt.agent.options import (
    Capture,
    HandoffOptions,
    MapOptions,
    ResumeOptions,
    RunOptions,
    StartOptions,
    StreamOptions,
    StreamResumeOptions,
)
from agentrt.agent.start import Start, caller_for, new_conversation
from agentrt.context.layers import Guard, Layer, ToolLayer
from agentrt.context.meters import Meter, ToolCallMeter
from agentrt.context.result import Output, RunResult
from agentrt.context.run import Deps, RunContext
from agentrt.core.caching import ResponseCache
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
from agentrt.tools.function import ToolOptions
from agentrt.tools.toolset import ToolLike, Toolset, as_sources

if TYPE_CHECKING:
    from agentrt.agent.mapping.job import MapJob

T = TypeVar("T")
Item = TypeVar("Item")


_NO_TYPE: Any = None  # pyright takes a plain `None` for the type `None`, and then refuses `Agent[Deps](...)`.
_RUN_KEYWORDS = (*RunOptions.__annotations__, "output_type")
_SETTINGS_HINT = "A setting goes in config= or policy=."


class Agent(Generic[Deps, Output]):
    """A model with its tools and settings. It holds no run state, so one instance serves any number of runs at once.

    ```python
    from agentrt import Agent
    from agentrt.testing import ScriptedModel, call

    def add(a: int, b: int) -> int:
        "Add two numbers."
        return a + b

    model = ScriptedModel([call("add", a=2, b=3), "It is 5."])  # Or the name of a real one, as "host:model".
    async with Agent(model, tools=[add], instructions="Be brief.") as agent:
        result = await agent.run("What is 2 + 3?")
    assert result.output == "It is 5."
    ```

    The type parameters are those of a run's `deps` and of its output.

    Args:
        model: A name of the form `"host:model"`, or a `Model`.
        tools: What the model may call: functions with type hints, `Tool`s and `Toolset`s.
        config: The system prompt, the ceilings and the model's settings. By default `AgentConfig()`.
        policy: The limits, and the rules for failures, caching and capture. By default `RunPolicy()`.
        instructions: Text, or a sync or async function of the run's context that gives text or `None`. It is
            evaluated once a run, and follows `config.system_prompt`.
        context_note: A sync or async function of the run's context, for what changes from message to message, such
            as the page or the time. Its text follows the user's message whenever it differs from the last one, so the
            host's prompt cache holds.
        output_type: The type of `result.output`, which may be any that a tool can take. Without it the answer
            follows `policy.default_response_format`, or is text.
        output_validator: A sync or async `fn(value, ctx)` that checks the answer. It rejects one by raising
            `ValueError` or returning `False`, and the model then tries again. It may return a replacement.
        input_validator: A sync or async `fn(message, ctx)` that checks each `UserMessage` once, before any model sees
            it. It may return a replacement, and rejects one by raising `Refuse(reply)`.
        middleware: Layers round each model call, outermost first: `async def layer(request, ctx, call_next)`.
        tool_middleware: The same round each tool call: `async def layer(call, ctx, call_next)`.
        stack: A function that gets all the layers, built-in ones too, outermost first, and returns those to use.
        guards: Functions of the run's context that are asked before each turn. Each returns `None`, a `Note` for
            the model, a `WrapUp` or a `Stop`.
        meters: Objects that every attempt (`Meter`) or tool call (`ToolCallMeter`) must reserve from.
        subscribers: Sync or async functions that get every event but deltas. One that raises is logged, and the
            run goes on.
        observers: Sync functions that get the same events inline, in the task of the work, for spans and metrics.
        cache: Where replies are kept, so that a repeated request need not reach the model. By default none are.
        clock: A function that gives an aware `datetime`, from which the model is told the date. `None` leaves the
            date out.
        name: The agent's name in events, results and messages. `as_tool` and `as_handoff` name their tools after it.

    Raises:
        ConfigError: An argument cannot be used, alone or with the others. No model is called to find that out.
    """

    def __init__(
        self,
        model: Model | str,
        *,
        tools: Iterable[ToolLike[Deps] | Toolset[Deps]] = (),
        config: AgentConfig | None = None,
        policy: RunPolicy | None = None,
        instructions: assembly.Instructions | None = None,
        context_note: Callable[[RunContext[Deps]], str | Awaitable[str | None] | None] | None = None,
        output_type: TypeForm[Output] | None = _NO_TYPE,
        output_validator: Callable[[Output, RunContext[Deps]], object] | None = None,
        input_validator: Callable[[UserMessage, RunContext[Deps]], object] | None = None,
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
            checked_function("instructions", instructions, 1)
        own_layers = checked_functions("middleware", middleware, 3)
        layers = assembly.layers(own_layers, cache)
        built_in = [layer for layer in layers if layer not in own_layers]
        own_guards = checked_functions("guards", guards, 1)
        input_validators = [] if input_validator is None else [input_validator]
        if stack is not None:
            rearrange = checked_function("stack", stack, 1)
            layers = checked_functions("stack", rearrange(layers), 3)
        self._clock: Clock | None = checked_function("clock", clock, 0)
        self._models = Models()
        given_meters = checked_meters(meters)
        blueprint = Blueprint(
            name=checked("name", optional(text), name),
            model=self._models.resolve(model),
            tool_sources=as_sources(tools),
            config=checked("config", group(AgentConfig), {} if config is None else config),
            policy=checked("policy", group(RunPolicy), {} if policy is None else policy),
            output_format=None if output_type is None else format_for(output_type),
            output_validator=checked_function("output_validator", output_validator, 2),
            input_validators=tuple(checked_functions("input_validator", input_validators, 2)),
            layers=tuple(layers),
            added_layers=tuple(layer for layer in layers if layer not in built_in),
            guards=tuple(assembly.guards(own_guards, clock)),
            added_guards=tuple(own_guards),
            meters=tuple(meter for meter in given_meters if isinstance(meter, Meter)),
            tool_call_meters=tuple(meter for meter in given_meters if isinstance(meter, ToolCallMeter)),
            system_prompt="",
            fixed_instructions=instructions if isinstance(instructions, str) else "",
            context_notes=() if context_note is None else (checked_function("context_note", context_note, 1),),
            instructions=partial(assembly.instructions_for, instructions) if callable(instructions) else None,
            tool_layers=tuple(checked_functions("tool_middleware", tool_middleware, 3)),
            resolve_model=self._models.resolve,
            bus=Bus(checked_observers(observers), checked_functions("subscribers", subscribers, 1)),
        )
        self._blueprint = assembly.complete(blueprint)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **keywords: Any) -> Agent[Any, Any]:
        """An agent from a file's `model`, `name`, `[config]` and `[policy]`. Raises `ConfigError` for a bad file.

        Args:
            path: A TOML file, or a JSON file if its name ends in `.json`.
            **keywords: Those of `Agent`, such as `tools`. Each replaces the file's value, except that a mapping for
                `config` or `policy` is merged into it.
        """
        from agentrt.agent.file import agent_keywords

        file = Path(checked("path", instance(str | os.PathLike, "a path"), path))
        keywords = agent_keywords(file, keywords)
        with naming(path):
            return cls(**keywords)

    @property
    def name(self) -> str | None:
        """What events and `as_tool` call this agent. `None` if it was given no name."""
        return self._blueprint.name

    @property
    def model(self) -> Model:
        """The model of a run that names no other. It is an object even if it was given by name."""
        return self._blueprint.model

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The tools that every run has, each function as its `Tool`. Those of toolsets are not among them."""
        return self._blueprint.tools

    @property
    def config(self) -> AgentConfig:
        """The `AgentConfig` that a run has before its own `config=` is merged in."""
        return self._blueprint.config

    @property
    def policy(self) -> RunPolicy:
        """The `RunPolicy` that a run has before its own `policy=` is merged in."""
        return self._blueprint.policy

    @overload
    async def run(
        self, prompt: Prompt, *, output_type: TypeForm[T], **options: Unpack[StartOptions[Deps]]
    ) -> RunResult[T]: ...
    @overload
    async def run(self, prompt: Prompt, **options: Unpack[StartOptions[Deps]]) -> RunResult[Output]: ...
    async def run(self, prompt: Prompt, **options: Any) -> RunResult[Any]:
        """Ask the model and run its calls until it answers, or the run stops for another reason.

        ```python
        first = await agent.run("Where is my order?", config={"max_turns": 5})
        second = await agent.run("Thanks", conversation=first.conversation)
        print(second.stop_cause, second.output)
        ```

        Cancelling the task that awaits this cancels the run.

        Args:
            prompt: The user's message: text, or a list of text and media.
            conversation: The conversation to go on with. Without it the run starts a new one, in memory.
            deps: Any object, for tools, layers and `instructions` to read as `ctx.deps`. It is never stored.
            tenant: Whose run this is. By default the conversation's tenant; a different one is a `ConfigError`.
            user: The same for its user.
            parent: In a tool, `None` keeps this run from counting towards the run that called the tool.
            config: A mapping of the `AgentConfig` fields to change for this run, merged at every depth.
            policy: The same for `RunPolicy`.
            model: Another model for this run.
            tools: Tools and toolsets to add to the agent's.
            output_type: The type of this run's output, in place of the agent's. `str` asks for plain text.

        Returns:
            The result. Its `stop_cause` says why the run stopped, and its `output` raises if there is no answer.

        Raises:
            ConfigError: A keyword cannot be used.
            AgentError: The run failed. The error's `partial` is the result so far, and `resume` goes on from there.
        """
        conversation = options.pop("conversation", None)
        async with self._handle(UserMessage.of(prompt), conversation, options) as run:
            return await run.result()

    @overload
    def stream(
        self, prompt: Prompt, *, output_type: TypeForm[T], **options: Unpack[StreamOptions[Deps]]
    ) -> RunHandle[T]: ...
    @overload
    def stream(self, prompt: Prompt, **options: Unpack[StreamOptions[Deps]]) -> RunHandle[Output]: ...
    def stream(self, prompt: Prompt, **options: Any) -> RunHandle[Any]:
        """`run`, as a handle that gives the run's events as they happen. The run starts when the block is entered.

        ```python
        from agentrt.events import AttemptDiscarded, TextDelta

        shown: dict[int, str] = {}
        async with agent.stream("Where is my order?") as run:
            async for event in run:
                if isinstance(event, TextDelta):
                    shown[event.attempt] = shown.get(event.attempt, "") + event.text
                elif isinstance(event, AttemptDiscarded):  # Deltas are provisional.
                    shown.pop(event.attempt, None)
            result = await run.result()
        ```

        Leaving the block cancels a run that has not ended. Iteration never raises the run's error; `result()` does.

        Args:
            prompt: The user's message: text, or a list of text and media.
            capture: Which payloads this reader sees in events, in place of `policy.capture`. It always sees the text.
            children: Whether the reader also gets the events of sub-agents. By default it does not.
            partial_output: Whether the reader gets `PartialOutput` events, with the JSON answer so far as plain data.
            **options: Those of `run`: `conversation`, `deps`, `tenant`, `user`, `config`, `policy`, `model`, `tools`
                and `output_type`.
        """
        conversation = options.pop("conversation", None)
        return self._handle(UserMessage.of(prompt), conversation, options, streamed=True)

    @overload
    async def resume(
        self, conversation: Conversation, *, output_type: TypeForm[T], **options: Unpack[ResumeOptions[Deps]]
    ) -> RunResult[T]: ...
    @overload
    async def resume(self, conversation: Conversation, **options: Unpack[ResumeOptions[Deps]]) -> RunResult[Output]: ...
    async def resume(self, conversation: Conversation, **options: Any) -> RunResult[Any]:
        """Go on with the conversation's last run, under the same id and with the same overrides and totals.

        ```python
        from agentrt import Approve

        result = await agent.run("Refund order 7.")
        decisions = {call.id: Approve(by="supervisor") for call in result.pending}
        result = await agent.resume(result.conversation, approvals=decisions)
        ```

        Use it after an error, a cancellation, a crash or a pause for approval. A finished call never runs again, and
        an interrupted one does only if its tool is `idempotent`. A run that has a whole answer just returns it. A
        message that was appended after the run ended is answered by a new run.

        Args:
            conversation: The conversation that holds the run.
            approvals: An `Approve`, `Deny` or `Answer` for some or all of the pending calls, by id. The run pauses
                again while any is left.
            deps: Needed again if the run had it, since it is never stored.
            **options: `tenant`, `config`, `policy`, `model`, `tools` and `output_type`, as for `run`, on top of those
                that the run had. If the conversation was read from JSON, pass again any that JSON cannot hold.

        Raises:
            ConfigError: There is nothing to resume, a keyword is missing, or an id in `approvals` is not pending.
            AgentError: The run failed. The error's `partial` is the result so far.
        """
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
        """`resume`, as a handle with events. It takes the keywords of `resume`, and those that `stream` adds."""
        return self._handle(None, conversation, options, streamed=True)

    @overload
    def run_sync(
        self, prompt: Prompt, *, output_type: TypeForm[T], **options: Unpack[StartOptions[Deps]]
    ) -> RunResult[T]: ...
    @overload
    def run_sync(self, prompt: Prompt, **options: Unpack[StartOptions[Deps]]) -> RunResult[Output]: ...
    def run_sync(self, prompt: Prompt, **options: Any) -> RunResult[Any]:
        """`run`, with the same keywords, for code with no event loop. Inside one it raises `ConfigError`.

        All calls in a process share one event loop, so an async client can be used again, from any thread.
        """
        from agentrt._util import blocking

        if has_running_loop():
            raise ConfigError("run_sync cannot be used inside an event loop; use `await agent.run(...)`")

        async def run_and_flush() -> Any:
            try:
                return await self.run(prompt, **options)
            finally:
                await self._blueprint.bus.flush()

        result: RunResult[Any] = blocking.run(run_and_flush)
        return result

    @overload
    def map(
        self,
        items: Mapping[Any, Item],
        *,
        output_type: TypeForm[T],
        **options: Unpack[MapOptions[Item, Deps]],
    ) -> MapJob[Item, T]: ...
    @overload
    def map(self, items: Mapping[Any, Item], **options: Unpack[MapOptions[Item, Deps]]) -> MapJob[Item, Output]: ...
    @overload
    def map(
        self,
        items: Iterable[Item] | AsyncIterable[Item],
        *,
        output_type: TypeForm[T],
        **options: Unpack[MapOptions[Item, Deps]],
    ) -> MapJob[Item, T]: ...
    @overload
    def map(
        self, items: Iterable[Item] | AsyncIterable[Item], **options: Unpack[MapOptions[Item, Deps]]
    ) -> MapJob[Item, Output]: ...
    def map(self, items: Any, **options: Any) -> MapJob[Any, Any]:
        """One run for each item, several at a time. The job gives each item's `MapOutcome` as its run ends.

        ```python
        reviews = {"r1": "Arrived broken.", "r2": "Works well."}
        async for outcome in agent.map(reviews, prompt=lambda review: f"Good or bad? {review}"):
            print(outcome.key, outcome.error or outcome.output)
        ```

        An item that fails does not stop the job. A mistake that fails every item, such as a bad key, is raised.

        Args:
            items: Any sync or async iterable, which is read as the job goes. A mapping gives keys and items.
            prompt: A sync or async function that gives an item's prompt. By default the item is the prompt.
            key: A function that gives an item's key, or the name of the item's field. By default its position.
            store: Where each item's run is kept. Running the job again then gives stored results and resumes the rest.
            job: Names the job in the store. By default the agent's name, model, system prompt, tools and output do.
            concurrency: How many items are under way at once. By default 8.
            max_cost_usd: The most that the job may spend, in all of its runs on one store.
            redo_unanswered: Whether to start again a stored run that stopped without an answer, such as a cut one.
            **options: Those of `run`, for every item: `deps`, `tenant`, `user`, `config`, `policy`, `model`, `tools`
                and `output_type`.

        Raises:
            ConfigError: A keyword cannot be used. Two items with one key raise it during iteration.
        """
        from agentrt.agent.mapping.job import MapJob

        keywords = (*MapOptions.__annotations__, "output_type")
        check_keys("map", options, keywords, _SETTINGS_HINT)
        return MapJob(self._blueprint, self._clock, items, options)

    def as_tool(self, *, input_type: TypeForm[Any] | None = None, **options: Unpack[ToolOptions]) -> Tool:
        """This agent as a tool for another agent. It takes one argument, `task`, and its result is this agent's output.

        ```python
        researcher = Agent(model, name="researcher")
        lead = Agent(model, tools=[researcher.as_tool(description="Looks facts up.")])
        ```

        The sub-agent sees only its task. It gets its parent's `deps` and tenant, and spends from its parent's limits
        and budgets as well as its own. Resuming the parent resumes it.

        Args:
            description: What the agent is for, in words for the parent's model. It is required.
            name: The tool's name. By default the agent's.
            input_type: The type of `task`, which may be any that a tool can take. The value is validated, and this
                agent's prompt is its JSON. By default it is text.
            **options: `timeout_s`, `sequential`, `verifies`, `needs_approval` and `max_result_chars`, as for `tool`.

        Raises:
            ConfigError: There is no description or no name, or `idempotent` is false: a sub-agent is always resumed.
        """
        from agentrt.agent.subagent import Delegate

        if not options.get("description"):
            raise ConfigError("as_tool needs a description, which tells the model what the agent is for")
        return Delegate(self._blueprint, self._clock, self, input_type).as_tool(dict(options))

    def as_handoff(self, **options: Unpack[HandoffOptions]) -> Tool:
        """A tool with which another agent makes this one the active agent, in the same run and conversation.

        ```python
        billing = Agent(model, name="billing", instructions="You handle refunds.")
        triage = Agent(model, tools=[billing.as_handoff(description="For questions about payments.")])
        ```

        This agent then answers with its own model, prompt and tools, and also gets the conversation's next prompts. The
        first agent's limits, budgets and output type hold, and its layers, guards and validators wrap this one's.

        Args:
            description: When to hand off, in words for the other agent's model. It is required.
            name: The tool's name. By default `transfer_to_` and this agent's name.
            needs_approval: Whether the handoff waits for a person, as for `tool`.

        Raises:
            ConfigError: There is no description, or this agent has no name.
        """
        from agentrt.agent.handoff import HandOver

        return HandOver(self._blueprint, self).as_tool(dict(options))

    def subscribe(self, *, capture: Capture = None) -> Subscription:
        """The events of all this agent's runs, except deltas. Use as `async with agent.subscribe() as events`.

        A subscription never slows a run. Past 4,096 unread events it drops the oldest, and `EventsDropped` says so.

        Args:
            capture: Which payloads this subscription sees, in place of each run's `policy.capture`.
        """
        return Subscription(self._blueprint.bus, checked_capture(capture))

    async def __aenter__(self) -> Self:
        """Raises `ConfigError` if a model has no key, so that a service fails as it starts."""
        self._check_model_keys()
        return self

    def _check_model_keys(self) -> None:
        """A `Worker` calls this too, as it starts."""
        assembly.check_model_keys(self._blueprint)

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Let async subscribers catch up, and release connections. The agent may be used again."""
        await self._blueprint.bus.flush()
        await self._models.aclose()
        functions: list[object] = [tool.fn for tool in self._blueprint.known_tools]
        others = {each.agent for each in functions if isinstance(each, AgentFunction)}
        others.update(self._blueprint.used_agents)
        self._blueprint.used_agents.clear()  # First, since agents may lead back to this one.
        for other in others:
            await other.aclose()

    def _handle(
        self,
        prompt: UserMessage | None,
        conversation: Conversation | None,
        options: dict[str, Any],
        *,
        streamed: bool = False,
    ) -> RunHandle[Any]:
        capture = None
        children = False
        partial_output = False
        if streamed:
            capture = options.pop("capture", None)
            children = checked("children", flag, options.pop("children", False))
            partial_output = checked("partial_output", flag, options.pop("partial_output", False))
        own_keyword = "conversation" if prompt else "approvals"
        keywords = (*_RUN_KEYWORDS, own_keyword)
        check_keys("a run", options, keywords, _SETTINGS_HINT)
        caller = caller_for(options)
        if conversation is None and prompt is not None:
            conversation = new_conversation(caller, options)
        conversation = checked("conversation", instance(Conversation, "a Conversation"), conversation)
        start = Start(
            self._blueprint,
            self._clock,
            prompt,
            conversation,
            options,
            streamed,
            checked_capture(capture),
            children=children,
            partial_output=partial_output,
            caller=caller,
        )
        return RunHandle(conversation, start.prepare)
