"""A reply of many small values is refused before it is parsed, so its memory is bounded by its bytes."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentrt import Agent, ModelError
from agentrt._util.json_size import MAX_VALUES, count_values
from agentrt.providers import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from agentrt.testing import EventRecorder
from agentrt.tools import defer
from tests.support.dialects import DIALECTS, gemini_chunk, reply
from tests.support.server import Http, Seen, Server, call_delta, delta, sse, streamed, whole

EMPTIES = "[" + "{}," * 1_500_000 + "{}]"
"""Parsed, these 4.5 MB take 110 MB."""
MOST_BYTES = 10 * len(EMPTIES)
REFUSAL = "more JSON values than the limit of 1,000,000"


def take(items: list[dict]) -> int:
    """Take items."""
    return len(items)


async def outcome(dialect, *replies, partial_output=False, **options):
    """The run's result or error, and its peak of memory."""
    async with Server(*replies) as server:
        agent = Agent(dialect("m", base_url=server.url), **options)
        tracemalloc.start()
        try:
            async with agent.stream("go", partial_output=partial_output) as run:
                await EventRecorder().read(run)
                return await run.result(), tracemalloc.get_traced_memory()[1]
        except ModelError as error:
            return error, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


async def assert_refused(dialect, http, says=REFUSAL, most_bytes=MOST_BYTES, **options):
    error, peak = await outcome(dialect, http, **options)
    assert says in str(error)
    assert not error.retryable
    assert peak < most_bytes


def written(answer):
    """The reply as bytes, so that the server's work is not measured."""
    return answer(Seen("", {}, b"{}"))


@pytest.mark.parametrize("frame", [b"%b", b"data: %b\n\n"])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_body_or_an_event_of_empty_objects_is_refused(dialect, frame):
    await assert_refused(dialect, Http([frame % b'{"extra":%b}' % EMPTIES.encode()]))


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_arguments_of_empty_objects_are_refused(dialect, is_streamed):
    answer = reply(dialect, calls=[("a", "take", {"items": [{}] * 1_000_000})], streamed=is_streamed)
    await assert_refused(dialect, written(answer), tools=[take])


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_typed_answer_of_empty_objects_is_refused(dialect, is_streamed):
    answer = reply(dialect, f'A 5" list:\n```json\n{EMPTIES}\n```', streamed=is_streamed)
    await assert_refused(dialect, written(answer), output_type=list[dict], partial_output=True)


async def test_the_calls_of_a_reply_count_together():
    arguments = '{"items":[' + "{}," * 100_000 + "{}]}"
    calls = [call_delta(arguments, "take", index=n, id=f"c{n}") for n in range(15)]
    await assert_refused(OpenAIChat, streamed(*calls), tools=[take])


async def test_the_arguments_of_a_deferred_tool_count():
    arguments = json.dumps({"name": "take", "arguments": f'{{"items":{EMPTIES}}}'})
    await assert_refused(OpenAIChat, streamed(call_delta(arguments, "call_tool", id="a")), tools=[defer([take])])


SOME = [{}] * 50_000


def item_done(n, **item):
    return {"type": "response.output_item.done", "output_index": n, "item": item}


def block_start(n, **block):
    return {"type": "content_block_start", "index": n, "content_block": block}


@pytest.mark.parametrize(
    ("dialect", "event"),
    [
        (OpenAIChat, lambda n: delta(annotations=[{"type": "url_citation", "x": SOME}])),
        (OpenAIChat, lambda n: delta(reasoning_details=[{"index": n, "x": SOME}])),
        (OpenAIChat, lambda n: delta([{"type": "thinking", "thinking": "Hm.", "x": SOME}])),
        (OpenAIChat, lambda n: call_delta("", "take", index=n, id=f"c{n}", extra_content=SOME)),
        (OpenAIResponses, lambda n: item_done(n, type="other", x=SOME)),
        (OpenAIResponses, lambda n: item_done(n, type="message", content=[{"x": SOME}])),
        (OpenAIResponses, lambda n: item_done(n, type="function_call", name="take", x=SOME)),
        (Anthropic, lambda n: block_start(n, type="other", x=SOME)),
        (Anthropic, lambda n: block_start(n, type="text", x=SOME)),
        (Anthropic, lambda n: block_start(n, type="tool_use", name="take", x=SOME)),
        (Gemini, lambda n: gemini_chunk({"x": SOME})),
        (Gemini, lambda n: gemini_chunk({"text": "a", "x": SOME})),
    ],
)
async def test_what_a_stream_keeps_counts_across_its_events(dialect, event):
    async with Server(sse(*map(event, range(12)))) as server:
        with pytest.raises(ModelError, match=REFUSAL):
            await Agent(dialect("m", base_url=server.url)).run("go")


async def test_a_reply_of_too_many_calls_is_refused():
    async with Server(whole(calls=[{}] * 50_001)) as server:
        with pytest.raises(ModelError, match="more blocks and calls than the limit of 50,000"):
            await Agent(OpenAIChat("m", base_url=server.url)).run("go")


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_plain_text_is_not_counted_or_parsed(dialect):
    text = f'{{"name": "take", "arguments": {EMPTIES}}}'
    result, peak = await outcome(dialect, written(reply(dialect, text)), tools=[take])
    assert result.output == text
    assert peak < MOST_BYTES


async def test_a_string_in_arguments_is_not_counted_and_no_repair_parses_it():
    calling = written(reply(OpenAIChat, calls=[("a", "take", {"items": EMPTIES})]))
    result, peak = await outcome(OpenAIChat, calling, whole("Done."), tools=[take])
    assert result.output == "Done."
    assert peak < 3 * MOST_BYTES  # The error's message quotes the string.


async def test_an_answer_at_the_limit_is_taken():
    answer = json.dumps({"value": [0] * (MAX_VALUES - 1)})
    async with Server(whole(answer)) as server:
        result = await Agent(OpenAIChat("m", base_url=server.url), output_type=list).run("go")
    assert len(result.output) == MAX_VALUES - 1


TEXTS = st.text('\\",[{é')
VALUES = st.recursive(
    TEXTS | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=20
)


def inside(value):
    if not isinstance(value, list | dict):
        return 0
    items = value.values() if isinstance(value, dict) else value
    return sum(1 + inside(item) for item in items) or 1


@given(VALUES, st.integers(2**16 - 40, 2**16))
def test_the_count_is_exact_wherever_a_window_ends(value, padding):
    assert count_values(" " * padding + json.dumps(value)) == inside(value)
