"""A reply's unknown calls cost the same each, however many tools there are."""

import pytest

from agentrt import Agent, tool
from agentrt._util import text
from agentrt.providers import OpenAIChat, names
from agentrt.testing import ScriptedModel, call
from tests.support.dialects import reply
from tests.support.server import Server, whole


async def nothing() -> str:
    return "ok"


def counted(monkeypatch, module, name):
    calls = []
    real = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(None) or real(*arguments))
    return calls


async def test_ten_times_the_calls_and_tools_take_ten_times_the_work_and_text(monkeypatch):
    comparisons = counted(monkeypatch, text, "likeness")
    wire_names = counted(monkeypatch, names, "legal_name")

    async def cost(size):
        comparisons.clear()
        wire_names.clear()
        tools = [tool(nothing, name=f"shop.find{n:03}") for n in range(size)]
        calls = [(f"c{n}", f"shop.fnd{n:03}", {}) for n in range(size)]
        async with Server(reply(OpenAIChat, calls=calls), whole("Done.")) as server:
            await Agent(OpenAIChat("m", base_url=server.url), tools=tools).run("go")
        return len(comparisons), len(wire_names), len(server.requests[1].body)

    for small, large in zip(await cost(30), await cost(300), strict=True):
        assert large < 13 * small


@pytest.mark.parametrize("wrong", ["githb_create_issue", "github_craete_issue", "GitHub_create_isue", "create_issue"])
async def test_among_many_tools_the_one_that_was_meant_comes_first(wrong):
    hosts = ("github", "gitlab", "jira")
    verbs = ("create", "close", "list", "get", "update")
    things = ("issue", "branch", "comment", "label")
    every = [f"{host}_{verb}_{thing}" for host in hosts for verb in verbs for thing in things]
    model = ScriptedModel([call(wrong), "Done."])
    await Agent(model, tools=[tool(nothing, name=name) for name in every]).run("go")
    suggested = model.requests[1].messages[-1].text.partition("The nearest tools are: ")[2].rstrip(".").split(", ")
    assert "github_create_issue" in suggested[: 3 if wrong == "create_issue" else 1]
    assert len(suggested) <= 12
