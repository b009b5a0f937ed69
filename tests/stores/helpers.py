"""Agents and waits that the tests of the inbox, workers and erasure share."""

import asyncio

from agentrt import Agent
from agentrt._util.awaiting import awaited
from agentrt.testing import ScriptedModel, call


def echo(request):
    prompts = [message.text for message in request.messages if message.role == "user"]
    return f"re: {prompts[-1]}"


def echoing(**keywords):
    return Agent(ScriptedModel(echo), **keywords)


class Gate:
    """An agent that echoes, except that a prompt which begins with "wait" calls a tool that waits for `opened`."""

    def __init__(self, then=None):
        self.entered, self.opened, self.then, self.calls = asyncio.Event(), asyncio.Event(), then, 0
        self.agent = Agent(ScriptedModel(self.script), tools=[self.wait])

    def script(self, request):
        return call("wait") if request.messages[-1].text.startswith("wait") else echo(request)

    async def wait(self) -> str:
        self.calls += 1
        self.entered.set()
        await self.opened.wait()
        if self.then:
            raise self.then
        return "opened"


async def ending(run):
    async with asyncio.timeout(60):
        return [event async for event in run.follow()][-1]


async def texts(conversation):
    return [message.text for message in await conversation.messages()]


async def state_of(conversation):
    return (await conversation.info()).state


async def until(read, expected=True):
    for _ in range(3000):
        if (found := await awaited(read())) == expected:
            return
        await asyncio.sleep(0.02)
    assert found == expected
