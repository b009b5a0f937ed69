import json
import subprocess
import sys
from dataclasses import dataclass
from itertools import pairwise

import pytest
from attrs import evolve

from agentrt import Agent, ConfigError, ModelError, PayloadCapture, ResponseFormat, StructuredOutputError, events
from agentrt.integrations.asgi import SSEResponse
from agentrt.middleware import MemoryCache
from agentrt.providers import Anthropic
from agentrt.schema.partial import final_value, value_so_far
from agentrt.stores import SQLiteStore
from agentrt.testing import Reply, ScriptedModel
from tests.integrations.serving import Exchange
from tests.support.dialects import reply
from tests.support.server import Server

ANY_OBJECT = {"default_response_format": ResponseFormat.json_object()}


@dataclass
class City:
    name: str
    people: int


OSLO = {"name": "Oslo", "people": 717710}


def in_pieces(text, size=1, **options):
    return Reply([text[start : start + size] for start in range(0, len(text), size)], **options)


def records(count):
    return {"rows": [{"id": number, "note": "some text"} for number in range(count)]}


def standing(seen):
    """The values that were not withdrawn."""
    discarded = {event.attempt for event in seen if isinstance(event, events.AttemptDiscarded)}
    return [event.value for event in seen if isinstance(event, events.PartialOutput) and event.attempt not in discarded]


async def read(agent):
    async with agent.stream("Go.", partial_output=True) as run:
        seen = [event async for event in run]
        await run.result()
    assert [event.seq for event in seen] == list(range(1, len(seen) + 1))
    return seen


async def values_of(*script, **options):
    return standing(await read(Agent(ScriptedModel(script), **options)))


@pytest.mark.parametrize("frame", ["{}", " \n{}\n", "```json\n{}\n```", "```\n{}```"])
async def test_a_small_answer_updates_at_every_change(frame):
    seen = await read(Agent(ScriptedModel([in_pieces(frame.format(json.dumps(OSLO)))]), output_type=City))
    values = [event.value for event in seen if isinstance(event, events.PartialOutput) and event.attempt == 1]
    assert values == [{}, *({"name": "Oslo"[:length]} for length in range(5)), OSLO]
    assert standing(seen)[-1] == OSLO


@pytest.mark.parametrize("sentence", ["Here it is:\n", "[Note] I used {braces}. ", '3 "things:\n'])
async def test_a_fence_after_a_sentence_streams(sentence):
    text = f"{sentence}```json\n{json.dumps(OSLO)}\n```"
    agent = Agent(ScriptedModel([in_pieces(text, finish="length")]), output_type=City)
    async with agent.stream("Go.", partial_output=True) as run:
        values = standing([event async for event in run])
    assert {"name": "Os"} in values
    assert values[-1] == OSLO
    assert final_value(text, is_wrapped=False) == OSLO


async def test_no_number_is_half_written_and_digits_in_strings_stay():
    text = r'{"s": "a\\", "t": "\"12", "n": [-12.5e+3, 1250, true, 123456789012345678901234567890]}'
    whole = json.loads(text)
    values = await values_of(in_pieces(text), policy=ANY_OBJECT)
    assert [value["n"] for value in values if "n" in value] == [whole["n"][:count] for count in range(5)]
    assert {"s": "a\\", "t": '"1'} in values


@pytest.mark.parametrize(
    ("output_type", "text", "expected"),
    [
        (int, '{"value": 125}', [125]),
        (int, "125", [125]),
        (int | None, '{"value": null}', [None]),
        (list[int], '{"value": [10, 20]}', [[], [10], [10, 20]]),
        (list[int], "[10, 20]", [[], [10], [10, 20]]),
    ],
)
async def test_values_are_unwrapped(output_type, text, expected):
    assert await values_of(in_pieces(text), output_type=output_type) == expected


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        (int, "It is:\n```json\n42\n```"),
        (list[int] | str, "These?\n```json\n[1]\n```\nSay yes."),
        (list[int] | str, "Hi"),
    ],
)
async def test_the_last_value_is_the_output_with_or_without_a_fence(kind, answer):
    async with Agent(ScriptedModel([answer]), output_type=kind).stream("go", partial_output=True) as run:
        values = [event.value async for event in run if isinstance(event, events.PartialOutput)]
        assert values[-1] == (await run.result()).output


def test_plain_text_that_was_accepted_is_the_final_value():
    assert final_value("Which {city}?", is_wrapped=True) == "Which {city}?"


@pytest.mark.parametrize("first", [in_pieces('{"name": "Ro", "people": "x"}'), Reply('{"name": "Ro', finish="stop")])
async def test_a_rejected_answer_is_withdrawn(first):
    assert await values_of(first, json.dumps(OSLO), output_type=City) == [OSLO]


async def test_a_failed_attempt_is_withdrawn():
    agent = Agent(ScriptedModel([in_pieces('{"name": "Ro', error=ModelError("cut"))] * 9), output_type=City)
    async with agent.stream("Go.", partial_output=True) as run:
        seen = [event async for event in run]
    assert any(isinstance(event, events.PartialOutput) for event in seen)
    assert standing(seen) == []


async def test_a_validators_replacement_is_replayed():
    answer = in_pieces('{"name": "oslo", "people": 1}')
    assert await values_of(answer, output_type=City, output_validator=lambda *_: City(**OSLO)) == [OSLO]


async def test_held_deltas_come_as_one_value_and_a_side_call_gives_none():
    async def layer(request, ctx, call_next):
        if request.purpose == "turn":
            await ctx.side_call("Aside.", purpose="aside")
        return await call_next(evolve(request, hold_deltas=True))

    script = in_pieces('{"aside": 1}'), in_pieces(json.dumps(OSLO))
    assert await values_of(*script, output_type=City, middleware=[layer]) == [OSLO]


async def test_a_paused_answer_goes_on_from_its_start():
    class Pausing(ScriptedModel):
        async def complete(self, request, sink):
            response = await super().complete(request, sink)
            return evolve(response, paused=not response.text.endswith("}"))

    model = Pausing(['{"name": "Os', Reply(['lo", ', '"people": 717710}'])])
    assert standing(await read(Agent(model, output_type=City))) == [{"name": "Os"}, {"name": "Oslo"}, OSLO]


async def test_a_model_that_starts_again_withdraws_its_values():
    class Restarting(ScriptedModel):
        async def complete(self, request, sink):
            sink.text(json.dumps(OSLO))
            sink.discard()
            return await super().complete(request, sink)

    assert standing(await read(Agent(Restarting([json.dumps(OSLO)]), output_type=City))) == [OSLO]


async def test_a_cached_answer_is_replayed():
    agent = Agent(ScriptedModel([in_pieces(json.dumps(OSLO))]), output_type=City, cache=MemoryCache())
    await read(agent)
    assert standing(await read(agent)) == [OSLO]


@pytest.mark.parametrize("through_tool", [False, True])
async def test_an_answer_streams_from_a_host(through_tool):
    name = "claude-sonnet-4-20250514" if through_tool else "claude-sonnet-4-5"
    answer = reply(Anthropic, json.dumps(OSLO))
    if through_tool:
        answer = reply(Anthropic, calls=[("c", "final_answer", OSLO)])
    async with Server(answer) as server, Agent(Anthropic(name, base_url=server.url), output_type=City) as agent:
        values = standing(await read(agent))
    assert len(values) > 1
    assert values[-1] == OSLO


@pytest.mark.parametrize("text", ["No.", "{oops}", "[" * 5000, '{"a":' * 150 + "1" + "}" * 150, "[NaN]", "[1e999,"])
async def test_text_that_is_no_answer_fails_as_it_does_without_the_option(text):
    agent = Agent(ScriptedModel(lambda _: in_pieces(text, 7)), output_type=City)
    async with agent.stream("Go.", partial_output=True) as run:
        assert [events.to_json(event) async for event in run]
        with pytest.raises(StructuredOutputError):
            await run.result()


@pytest.mark.parametrize("written", ["\ud800", r"\ud800", r"\udc00", r"\ud83d\ude00", r"\\ud800"])
async def test_updates_go_on_after_a_surrogate(written):
    text = f'{{"a": "{written}", "b": "xy"}}'
    values = await values_of(in_pieces(text), policy=ANY_OBJECT)
    assert any(value.get("b") == "x" for value in values)
    assert values[-1] == json.loads(text)


async def test_a_text_answer_is_refused():
    with pytest.raises(ConfigError, match="TextDelta"):
        await values_of("Hello.")


async def test_subscribers_and_observers_never_get_it():
    seen = []
    policy = {"capture": PayloadCapture(model_io=True, tool_io=True)}
    await values_of(
        json.dumps(OSLO), output_type=City, subscribers=[seen.append], observers=[seen.append], policy=policy
    )
    assert seen
    assert standing(seen) == []


async def test_it_reaches_an_sse_client():
    agent = Agent(ScriptedModel([in_pieces('{"value": [1, 2]}')]), output_type=list[int])
    got = await Exchange()(SSEResponse(agent.stream("Go.", partial_output=True)))
    assert standing([events.from_json(line) for line in got.lines("data: ")]) == [[], [1], [1, 2]]


async def test_the_values_of_a_large_answer_add_up_to_a_multiple_of_it():
    text = json.dumps(records(10_000))
    values = await values_of(in_pieces(text, 16), policy=ANY_OBJECT)
    assert values[-1] == records(10_000)
    assert sum(len(json.dumps(value)) for value in values) < 12 * len(text)


async def test_a_slow_large_answer_keeps_updating():
    values = await values_of(in_pieces(json.dumps(records(500)), 40, gap_s=0.1), policy=ANY_OBJECT)
    counts = [len(value["rows"]) for value in values]
    assert max(later - earlier for earlier, later in pairwise(counts)) <= 4


async def test_a_detached_runs_log_is_linear_however_slow_the_model(tmp_path):
    text = json.dumps(records(150))
    agent = Agent(ScriptedModel([in_pieces(text, 100, gap_s=0.06)]), policy=ANY_OBJECT)
    async with SQLiteStore(tmp_path / "store.db") as store:
        run = await agent.stream("Go.", conversation=store.conversation(), partial_output=True).detach()
        values = standing([event async for event in run.follow()])
    assert values[-1] == records(150)
    assert sum(len(json.dumps(value)) for value in values) < 12 * len(text)


def test_a_run_without_the_option_does_not_import_jiter():
    program = """
import sys
from agentrt import Agent
from agentrt.testing import ScriptedModel
Agent(ScriptedModel(["1"]), output_type=int).run_sync("Go.")
assert "jiter" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_raw_newline_does_not_stop_the_updates():
    assert value_so_far('{"a": "one\ntwo",\n "b": "th\n', is_wrapped=False) == {"a": "one\ntwo", "b": "th\n"}
