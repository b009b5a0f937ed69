"""A handoff changes the system prompt, the tools and perhaps the host, in the middle of a turn's calls."""

from itertools import count

import pytest

from agentrt import Agent, Approve, ConfigError, Toolset, tool
from tests.support.strict.models import MODELS
from tests.support.strict.serving import StrictServer

ONE_OF_EACH_DIALECT = [
    "anthropic:claude-sonnet-5-6",
    "openai:gpt-6.1-sol",
    "google:gemini-3.8-flash",
    "mistral:mistral-large-latest",
]
pay = tool(lambda: "paid", name="pay", needs_approval=True)


def following(*steps):
    """Each step is a text, or the names of the tools to call."""
    remaining, numbers = iter(steps), count()

    def answer(asked):
        step = next(remaining)
        if isinstance(step, str):
            return asked.reply(step)
        assert set(step) <= asked.tools.keys()
        return asked.reply("One moment.", [(asked.call_id(name, next(numbers)), name, {}) for name in step])

    return answer


def thinking_if_it_can(model, **keywords):
    try:
        return Agent(model, config={"thinking": True}, **keywords)
    except ConfigError:
        return Agent(model, **keywords)


async def check(first_spec, other_spec):
    first_steps = following(["transfer_to_billing", "pay"], ["transfer_to_plain"])
    other_steps = following(["pay"], "Paid.", ["transfer_to_triage"], "Bye.", "Really.")
    async with StrictServer(first_spec, first_steps) as first, StrictServer(other_spec, other_steps) as other:
        back = Toolset(lambda ctx: [triage.as_handoff(description="Anything else.")])
        billing = thinking_if_it_can(other.model(), name="billing", instructions="Bill.", tools=[pay, back])
        plain = thinking_if_it_can(other.model(), name="plain")  # It has no tools, after a history of calls.
        handoffs = [agent.as_handoff(description="Theirs.") for agent in (billing, plain)]
        async with thinking_if_it_can(
            first.model(), name="triage", instructions="Route.", tools=[*handoffs, pay]
        ) as triage:
            result = await triage.run("Pay.")
            while result.pending:
                result = await triage.resume(result.conversation, approvals={result.pending[0].id: Approve()})
            said = [(result.agent, result.output)]
            for prompt in ("Something else.", "Really?"):
                result = await triage.run(prompt, conversation=result.conversation)
                said.append((result.agent, result.output))
    assert said == [("billing", "Paid."), ("plain", "Bye."), ("plain", "Really.")]


@pytest.mark.parametrize("spec", MODELS)
async def test_on_one_model(spec):
    await check(spec, spec)


@pytest.mark.parametrize("number", range(len(MODELS)), ids=MODELS.__getitem__)
async def test_to_and_from_another_host(number):
    await check(MODELS[number], ONE_OF_EACH_DIALECT[number % 4])
    await check(ONE_OF_EACH_DIALECT[(number + 1) % 4], MODELS[number])
