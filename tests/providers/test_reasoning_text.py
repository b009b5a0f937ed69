"""Reasoning and commentary are never the answer."""

import pytest

from agentrt import Agent
from agentrt.events import AttemptDiscarded, TextDelta
from agentrt.providers import OpenAIChat
from tests.support.hosts import hosted, says
from tests.support.runs import read
from tests.support.server import Server, as_json, delta, sse, streamed, whole, wire_call


def look() -> str:
    return "found"


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    ("spec", "text", "answer"),
    [
        ("together:m", "<thinking>Hm.</thinking>\nOslo.", "Oslo."),
        ("together:m", " [THINK]Hm [a] <b>[/THINK]Oslo.", "Oslo."),
        ("together:m", "◁think▷Hm.◁/think▷Oslo.", "Oslo."),
        (
            "vllm:m",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Oslo.",
            "Oslo.",
        ),
        ("vllm:m", "Hm.\nEasy.\r\n</think>\r\n\r\nOslo.\n</think>\nEnd", "Oslo.\n</think>\nEnd"),
        ("together:deepseek-ai/DeepSeek-R1", "Hm.\n</think>\nOslo.", "Oslo."),
        ("together:m", "Hm.\n</think>\nOslo.", None),
        ("vllm:m", "Close it with </think>\nlike so.", None),
        ("vllm:m", "So:\n```xml\n</think>\n```\nDone.", None),
        ("vllm:m", "Like this:\n<think>\nHm.\n</think>\nDone.", None),
        ("vllm:m", "[Think] about it", None),
        ("together:m", "<thinking> is a tag.", None),
        ("together:m", "<think>a</think>\n<think>b</think> <b>Oslo.", "<b>Oslo."),
        ("together:m", "<think>a</think><th", "<th"),
        ("openrouter:openai/gpt-6.1-sol", "<reasoning>As asked.</reasoning> Oslo.", None),
    ],
)
async def test_tags_mark_reasoning_only_where_they_can_mean_nothing_else(spec, text, answer, size):
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    async with Server(streamed(*pieces)) as server:
        events, result = await read(Agent(hosted(spec, server)).stream("go"))
    assert result.output == events.text == (answer or text)


@pytest.mark.parametrize("text", ["A\n</think>\nB", "<thinking>A</thinking>B"])
async def test_a_tag_is_text_in_a_reply_with_a_reasoning_field(text):
    async with Server(whole(text, reasoning_content="Hm.")) as server:
        assert (await Agent(hosted("vllm:m", server)).run("go")).output == text


async def test_after_a_lone_tag_the_answer_still_streams():
    async with Server(streamed("Hm.\n", "</think>\n", "Os", "lo.")) as server:
        events, _ = await read(Agent(hosted("vllm:m", server)).stream("go"))
    shown = [
        getattr(event, "text", "discard") for event in events.events if type(event) in (TextDelta, AttemptDiscarded)
    ]
    assert shown == ["Hm.\n", "discard", "Os", "lo."]


async def test_inline_reasoning_goes_back_to_its_own_model_only():
    async with Server(whole("<think>Plan.</think>", [wire_call("look")]), whole("ok")) as server:
        result = await Agent(OpenAIChat("m", base_url=server.url), tools=[look]).run("go")
        await Agent(OpenAIChat("other", base_url=server.url)).run("more", conversation=result.conversation)
    assert server.bodies[1]["messages"][-2]["content"].startswith("<think>Plan.</think>")
    assert b"Plan." not in server.requests[2].body


def phased(*messages, streams, early=True):
    """A Responses reply of these (phase, text). Without `early`, a stream gives each phase only at the item's end."""
    items = [
        {"type": "message", "id": f"msg_{n}", "phase": phase, "content": [{"type": "output_text", "text": text}]}
        for n, (phase, text) in enumerate(messages)
    ]
    body = {"status": "completed", "output": items}
    events = []
    for index, (item, (phase, text)) in enumerate(zip(items, messages, strict=True)):
        opened = {**item, "content": [], "phase": phase if early else None}
        events.append({"type": "response.output_item.added", "output_index": index, "item": opened})
        events.append({"type": "response.output_text.delta", "output_index": index, "delta": text})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    return sse(*events, {"type": "response.completed", "response": body}) if streams else as_json(body)


@pytest.mark.parametrize(("streams", "early"), [(False, True), (True, True), (True, False)])
async def test_commentary_is_not_the_answer_and_goes_back_with_its_phase(streams, early):
    reply = phased(("commentary", "Let me see."), ("final_answer", "Oslo."), streams=streams, early=early)
    async with Server(reply) as server:
        agent = Agent(hosted("openai:gpt-6.1-sol", server))
        events, result = await read(agent.stream("go"))
        await agent.run("more", conversation=result.conversation)
    assert result.output == events.text == "Oslo."
    assert bool(events.of(AttemptDiscarded)) is not early
    replayed = [(item["phase"], item["content"][0]["text"]) for item in server.bodies[1]["input"] if "phase" in item]
    assert replayed == [("commentary", "Let me see."), ("final_answer", "Oslo.")]


async def test_a_reply_of_commentary_alone_is_continued():
    async with Server(phased(("commentary", "I will check."), streams=False), says("Oslo.")) as server:
        assert (await Agent(hosted("openai:gpt-6.1-sol", server)).run("go")).output == "Oslo."
    assert server.bodies[1]["input"][-1]["phase"] == "commentary"


@pytest.mark.parametrize("reason", ["STOP", "End_Turn", "completed", "eos", "FINISH_REASON_STOP"])
async def test_a_finish_reason_in_another_spelling(reason):
    async with Server(sse(delta("Oslo.", reason))) as server:
        assert (await Agent(OpenAIChat("m", base_url=server.url)).run("go")).output == "Oslo."
