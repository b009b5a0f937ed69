import json
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from typing import Literal, TypedDict

import attrs
import pydantic
import pytest
from attrs import evolve

from agentrt import (
    Agent,
    ConfigError,
    Conversation,
    EmptyResponse,
    IncompleteRun,
    ResponseFormat,
    RunPolicy,
    StopCause,
    StructuredOutputError,
)
from agentrt.events import OutputRejected, ReplyReissued
from agentrt.middleware import OutputValidation
from agentrt.providers import Anthropic
from agentrt.testing import Reply, ScriptedModel, call
from tests.support.dialects import DIALECTS, reply
from tests.support.runs import continued, read
from tests.support.sdks import assert_accepted
from tests.support.server import Server


@dataclass
class City:
    name: str


@attrs.frozen
class Day:
    on: date


class Score(TypedDict):
    points: int


class Pet(pydantic.BaseModel):
    age: int = pydantic.Field(ge=0)


def echo(value: str) -> str:
    return value


TYPES = [
    (City, {"name": "Oslo"}, City("Oslo")),
    (Day, {"on": "2020-01-02"}, Day(date(2020, 1, 2))),
    (Score, {"points": 3}, {"points": 3}),
    (Pet, {"age": 3}, Pet(age=3)),
    (list[City], {"value": [{"name": "Oslo"}]}, [City("Oslo")]),
    (City | Day, {"value": {"on": "2020-01-02"}}, Day(date(2020, 1, 2))),
    (City | None, {"value": None}, None),
    (int, {"value": 0}, 0),
    (Literal["yes", "no"], {"value": "no"}, "no"),
]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("known_host", [False, True])
async def test_every_output_type_on_every_dialect_beside_tools(dialect, known_host):
    host = {"Anthropic": "anthropic", "Gemini": "google"}.get(dialect.__name__, "openai") if known_host else None
    for output_type, written, expected in TYPES:

        def answer(request, written=written):
            if b"final_answer" in request.body:
                return reply(dialect, calls=[("b", "final_answer", written)])(request)
            return reply(dialect, json.dumps(written))(request)

        async with Server(reply(dialect, calls=[("a", "echo", {"value": "x"})]), answer) as server:
            agent = Agent(dialect("m", base_url=server.url, host=host), tools=[echo], output_type=output_type)
            events, result = await read(agent.stream("go"))
        assert result.output == expected and json.loads(events.text) == written
        assert (
            await agent.resume(Conversation.from_json(result.conversation.to_json()), output_type=output_type)
        ).output == expected
    assert_accepted(dialect, server.bodies[-1])


async def test_with_thinking_no_tool_is_forced_and_an_answer_beside_a_call_waits_for_its_result():
    both = reply(Anthropic, calls=[("a", "final_answer", {"age": 1}), ("b", "echo", {"value": "x"})], signature="c2ln")
    async with Server(both, reply(Anthropic, calls=[("c", "final_answer", {"age": 2})])) as server:
        agent = Agent(Anthropic("m", base_url=server.url), tools=[echo], config={"thinking": True})
        assert (await agent.run("go", output_type=Pet)).output == Pet(age=2)
    assert assert_accepted(Anthropic, server.bodies[1]) == ["b"] and not any("tool_choice" in b for b in server.bodies)


async def test_an_invalid_answer_goes_back_with_the_reason_and_is_withdrawn():
    model = ScriptedModel(["Three.", '{"age": -3}', '```json\n{"age": 3}\n```'])
    events, result = await read(Agent(model, output_type=Pet).stream("go"))
    assert (result.output, result.text, events.text) == (Pet(age=3), '{"age": 3}', '{"age": 3}')
    told = [message.text for message in model.requests[-1].messages if message.role == "note"]
    assert "not JSON" in told[0] and "answer: age: Input should be greater than" in told[1]
    assert len(events.of(OutputRejected)) == 2 and len(await result.conversation.messages()) == 2


async def test_after_two_corrections_the_run_fails():
    model = ScriptedModel(lambda _: "{}")
    with pytest.raises(StructuredOutputError, match="'name' is a required") as caught:
        await Agent(model, output_type=City).run("go")
    assert len(model.requests) == 3
    await continued(caught.value.partial.conversation)


async def test_a_validator_rejects_accepts_or_replaces():
    async def validator(city, ctx):
        if city.name == "Atlantis":
            raise ValueError("No such city.")
        return {"Nowhere": False, "oslo": City("Oslo"), "Bergen": None, "Bug": "fine"}[city.name]

    model = ScriptedModel([json.dumps({"name": name}) for name in ("Atlantis", "Nowhere", "oslo", "Bergen", "Bug")])
    agent = Agent(model, output_type=City, output_validator=validator)
    assert [(await agent.run("go")).output for _ in range(2)] == [City("Oslo"), City("Bergen")]
    assert "No such city." in model.requests[1].messages[-1].text
    with pytest.raises(ConfigError, match="returned an invalid output"):
        await agent.run("go")


async def test_an_outer_layers_change_to_the_answer_is_the_output():
    async def redact(request, ctx, call_next):
        response = await call_next(request)
        return evolve(response, text=response.text.replace("Oslo", "-"))

    assert (
        await Agent(ScriptedModel(['{"name": "Oslo"}']), output_type=City, middleware=[redact]).run("go")
    ).output == City("-")


async def test_the_default_format_is_on_every_turn_and_on_no_side_call():
    async def guard(ctx):
        await ctx.side_call("check", purpose="check")

    form = ResponseFormat.json_object()
    model = ScriptedModel(["ok", call("echo", value="x"), "ok", "[]", '{"a": 1}'])
    result = await Agent(model, tools=[echo], guards=[guard], policy=RunPolicy(default_response_format=form)).run("go")
    assert result.output == {"a": 1}
    assert [request.response_format for request in model.requests] == [None, form, None, form, form]


@pytest.mark.parametrize(
    ("last", "cause"), [("", "NO_OUTPUT"), (Reply('{"name": "Os"}', finish="length"), "TRUNCATED")]
)
async def test_a_typed_run_with_no_whole_answer_has_no_output(last, cause):
    result = await Agent(ScriptedModel([last]), output_type=City).run("go")
    with pytest.raises(IncompleteRun, match=cause):
        _ = result.output


def test_a_type_checker_knows_the_output(tmp_path):
    (tmp_path / "use.py").write_text("""
from typing import Any, assert_type
from agentrt import Agent

async def use() -> None:
    assert_type((await Agent("a:b").run("go")).output, str)
    agent = Agent("a:b", output_type=list[int])
    assert_type((await agent.run("go", config={"max_turns": 1})).output, list[int])
    assert_type(agent.run_sync("go", output_type=int | None).output, int | None)
    async with agent.stream("go", output_type=bool) as run:
        assert_type((await run.result()).output, bool)
""")
    done = subprocess.run([sys.executable, "-m", "mypy", tmp_path / "use.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


THOUGHT_ONLY = Reply(reasoning="Hm.", finish="length")


@pytest.mark.parametrize(
    ("retries", "cap", "caps"),
    [(1, 100, [100, 200]), (3, 100, [100, 200, 400, 400]), (1, None, [None] * 2), (0, 100, [100])],
)
async def test_a_reply_spent_on_thinking_is_asked_for_again_with_a_larger_cap(retries, cap, caps):
    model = ScriptedModel(lambda _: THOUGHT_ONLY)
    events, result = await read(
        Agent(model, policy={"truncated_empty_retries": retries}).stream("go", config={"max_tokens": cap})
    )
    assert [request.max_tokens for request in model.requests] == caps and len(events.of(ReplyReissued)) == retries
    assert (result.stop_cause, result.text, result.usage.output_tokens) == (StopCause.TRUNCATED, "", 5 * len(caps))


async def test_the_larger_cap_lasts_one_call_and_recovery_comes_before_the_empty_check():
    model = ScriptedModel([THOUGHT_ONLY, call("echo", value="x"), "Done."])
    agent = Agent(model, tools=[echo], config={"max_tokens": 100}, policy={"error_on_empty_response": True})
    assert (await agent.run("go")).output == "Done."
    assert [request.max_tokens for request in model.requests] == [100, 200, 100]


@pytest.mark.parametrize("empty", [" ", THOUGHT_ONLY])
async def test_an_empty_reply_can_be_an_error(empty):
    with pytest.raises(EmptyResponse) as caught:
        await Agent(ScriptedModel(lambda _: empty), policy={"error_on_empty_response": True}).run("go")
    await continued(caught.value.partial.conversation)


async def test_a_validators_verdict_is_never_a_boolean_answer():
    verdicts, model = iter([False, True]), ScriptedModel(["true", "false"])
    assert (await Agent(model, output_type=bool, output_validator=lambda *_: next(verdicts)).run("go")).output is False
    with pytest.raises(ConfigError, match="could accept or reject"):
        await Agent(ScriptedModel(["false", "true"]), output_type=bool, output_validator=lambda said, _: said).run("go")


async def test_a_replacement_is_what_streams_and_what_is_stored():
    agent = Agent(ScriptedModel(["[9]"]), output_type=list[int], output_validator=lambda value, _: [min(value[0], 5)])
    events, result = await read(agent.stream("go"))
    again = await agent.resume(Conversation.from_json(result.conversation.to_json()))
    assert result.output == again.output == json.loads(events.text)["value"] == [5]


async def test_tool_calls_between_invalid_answers_do_not_restart_the_count():
    model = ScriptedModel(["{}", call("echo", value="x")] * 3)
    with pytest.raises(StructuredOutputError):
        await Agent(model, tools=[echo], output_type=City).run("go")
    assert "'name' is a required" in model.requests[2].messages[1].text


async def test_a_replaced_layer_keeps_the_validator_and_a_stack_without_one_is_refused():
    model, options = ScriptedModel(lambda _: "x"), {"output_validator": lambda *_: False}
    with pytest.raises(StructuredOutputError):
        await Agent(model, stack=lambda _: [OutputValidation(retries=5)], **options).run("go")
    assert len(model.requests) == 6
    with pytest.raises(ConfigError, match="would never run"):
        Agent(model, stack=lambda _: [], **options)
