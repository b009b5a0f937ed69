"""Checks that many tests share."""

from agentrt import Agent, Response, ToolResult
from agentrt.testing import EventRecorder, ScriptedModel


async def read(handle):
    """The events and the result of a streamed run."""
    async with handle as run:
        return await EventRecorder().read(run), await run.result()


async def call_results(tools, *calls, **options):
    """What the model is told after making `calls` in one reply."""
    model = ScriptedModel([list(calls), "done"])
    assert (await Agent(model, tools=tools, **options).run("go")).output == "done"
    return [message for message in model.requests[-1].messages if isinstance(message, ToolResult)]


def assert_valid(messages):
    """Each call is followed by its own result, in order, and no message is blank."""
    waiting = []
    for message in messages:
        if isinstance(message, ToolResult):
            assert waiting and message.call_id == waiting.pop(0)
            continue
        assert not waiting
        if isinstance(message, Response):
            assert message.text.strip() or message.tool_calls or message.paused
            waiting = [call.id for call in message.tool_calls]
    assert not waiting
    ids = [message.call_id for message in messages if isinstance(message, ToolResult)]
    assert len(set(ids)) == len(ids)


async def continued(conversation):
    """The messages that a next prompt on the conversation sends, once they are checked."""
    model = ScriptedModel(["fine"])
    assert (await Agent(model).run("next", conversation=conversation)).output == "fine"
    assert_valid(model.requests[0].messages)
    return model.requests[0].messages
