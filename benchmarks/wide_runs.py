"""Jobs of `wide.py`: turns, subscribers, other agents, and what a run checks and adds."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import uvloop
from agentrt import Agent, Approve, Conversation, Image, Toolset, tool
from agentrt.providers import OpenAIChat
from agentrt.testing import ScriptedModel

from wide_case import DONE, Jobs, answering, calling, case, echo, finish, served
from wide_interfaces import Scene, case_through_each_interface, outcomes

# isort: split
from tests.support.dialects import reply


@case("One run of {} turns, whose first result is an image", 50)
async def long_run(size: int) -> Jobs:
    async def shot(text: str) -> Image:
        return Image(b"\x89PNG" + bytes(200_000))

    model = served(calling("shot"), *[calling("echo")] * (size - 2), DONE)
    yield partial(finish, Agent(model, tools=[shot, echo], config={"max_turns": size}))


@case("10 turns with {} async subscribers", 100, is_async=True)
@case("10 turns with {} subscribers", 100, is_async=False)
async def subscribers(size: int, is_async: bool) -> Jobs:
    async def later(_: object) -> None: ...

    agent = Agent(served(*[calling("echo")] * 10, DONE), tools=[echo], subscribers=[later if is_async else id] * size)

    async def job() -> None:
        async with agent:
            await finish(agent)

    yield job


@case("{} calls of `run_sync`", 10, has_own_loop=True)
async def scripts(size: int) -> Jobs:
    agent = Agent(served(DONE))
    yield lambda: [agent.run_sync("go").output for _ in range(size)]


@case("{} sub-agents", 16)
async def delegating(size: int) -> Jobs:
    child = Agent(served(DONE, name="child"), name="child").as_tool(description="Helps.")
    first = reply(OpenAIChat, calls=[(f"c{n}", "child", {"task": str(n)}) for n in range(size)])
    yield partial(finish, Agent(served(first, DONE), tools=[child]))


@case("{} runs over TLS", 10, tls=True)
@case("{} runs under uvloop", 10, tls=False, loop=uvloop.new_event_loop)
@case("{} runs of ten turns", 10, tls=False)
async def turns(size: int, tls: bool) -> Jobs:
    async def job() -> None:
        async with agent:  # So that each sample pays for its connection.
            for _ in range(size):
                await finish(agent)

    agent = Agent(served(*[calling("echo")] * 9, DONE, tls=tls), tools=[echo])
    yield job


@case_through_each_interface("{} handoffs, there and back", 6)
async def handing_off(size: int, store: Any) -> AsyncIterator[Scene]:
    there, back = answering(("transfer_to_desk", {})), answering(("transfer_to_front", {}))
    model = served(*[there, back] * (size // 2), DONE)
    desk = Agent(model, name="desk", tools=[Toolset(lambda ctx: [front.as_handoff(description="Other things.")])])
    front = Agent(model, name="front", tools=[desk.as_handoff(description="Money.")], config={"max_turns": size + 1})
    yield Scene(front, lambda items: outcomes(items) == ["ok"] * size)


@case("A handoff to one of {} agents", 20)
async def many_agents(size: int) -> Jobs:
    async def job() -> None:
        handoffs = [Agent(model, name=f"a{n}", tools=[echo]).as_handoff(description="Helps.") for n in range(size)]
        assert (await Agent(model, name="front", tools=handoffs).run("go")).agent == "a7"

    model = served(answering(("transfer_to_a7", {})), DONE)
    yield job


@case_through_each_interface("{} turns with an input validator and a changing `context_note`", 10)
async def noting(size: int, store: Any) -> AsyncIterator[Scene]:
    def note(ctx: Any) -> str:
        notes.append(f"Page {len(notes)}.")
        return notes[-1]

    notes: list[str] = []
    checked: list[Any] = []
    model = served(*[calling("echo")] * (size - 1), DONE)
    agent = Agent(
        model,
        tools=[echo],
        input_validator=lambda message, _: checked.append(message),
        context_note=note,
        config={"max_turns": size},
    )
    yield Scene(agent, lambda items: len(outcomes(items)) == size - 1 and len(checked) == 1 and bool(notes))


@case("{} exchanges with an input validator that edits, and a `context_note`", 20)
async def chatting(size: int) -> Jobs:
    async def job() -> None:
        for n in range(size):
            await finish(agent, conversation=conversation, deps=n)

    conversation = Conversation()
    model = ScriptedModel(lambda _: "Done.")
    agent = Agent(
        model, input_validator=lambda message, _: message.text.upper(), context_note=lambda ctx: str(ctx.deps)
    )
    yield job
    assert [message.text for message in model.requests[-1].messages].count("GO") == size


@case("An input validator on {} unanswered messages", 100)
async def validating(size: int) -> Jobs:
    conversation = Conversation.from_messages([{"role": "user", "content": f"Line {n}"} for n in range(size)])
    model = ScriptedModel(["Done."])
    yield partial(
        finish, Agent(model, input_validator=lambda message, _: message.text.upper()), conversation=conversation
    )
    assert sum(message.text.startswith("LINE") for message in model.requests[0].messages) == size


@case("{} calls approved with edited arguments", 50)
async def approving(size: int) -> Jobs:
    async def job() -> None:
        paused = await agent.run("go")
        approvals = {each.id: Approve(arguments={"text": "edited"}) for each in paused.pending}
        result = await agent.resume(paused.conversation, approvals=approvals)
        assert outcomes(await result.conversation.messages(activity=True)) == ["ok"] * size

    agent = Agent(served(calling("echo", size), DONE), tools=[tool(echo, needs_approval=True)])
    yield job


@case("`result.tool_calls` of {} calls", 200)
async def listing_calls(size: int) -> Jobs:
    async def job() -> None:
        assert len(result.tool_calls) == size

    result = await Agent(served(calling("echo", size), DONE), tools=[echo]).run("go")
    yield job
