"""What holds for all four dialects."""

import asyncio
import json
import re

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from agentrt import (
    PDF,
    Agent,
    AgentConfig,
    ConfigError,
    Conversation,
    Image,
    ModelError,
    ResponseFormat,
    Stop,
    StopCause,
    Usage,
    tool,
)
from agentrt.events import ReasoningDelta, TextDelta
from agentrt.providers import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from tests.support.dialects import DIALECTS, PDF_BYTES, PNG, reply
from tests.support.runs import read
from tests.support.sdks import assert_accepted
from tests.support.server import Seen, Server, frame, sse
from tests.support.wire import decode

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
SIGNATURE = "U0lHTkVE"
OWN_HOST = {OpenAIChat: "openai", OpenAIResponses: "openai", Anthropic: "anthropic", Gemini: "google"}
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}


def echo(value: str) -> str:
    """Say it back."""
    return value


def changing(**fields):
    async def layer(request, ctx, call_next):
        return await call_next(evolve(request, **fields))

    return layer


async def sent(dialect, prompt="go", *, name="m", host=None, tools=(), config=None, **fields):
    """The body of a first request."""
    async with Server(reply(dialect, "{}")) as server:
        model = dialect(name, base_url=server.url, host=host)
        await Agent(model, tools=tools, config=config, stack=lambda _: [changing(**fields)]).run(prompt)
    return server.bodies[0]


@each_dialect
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_tool_loop_with_reasoning_and_parallel_calls(dialect, streamed):
    calls = [("a", "echo", {"value": "one"}), ("b", "echo", {"value": "two"})]
    async with Server(reply(dialect, "Looking. ", calls, signature=SIGNATURE), reply(dialect, "Done.")) as server:
        agent = Agent(dialect("m", base_url=server.url, stream=streamed), tools=[echo])
        events, result = await read(agent.stream("go", capture={"model_io": True}))
    assert (events.text, result.output, result.usage) == ("Looking. Done.", "Done.", Usage(20, 0, 0, 10))
    assert [event.text for event in events.of(ReasoningDelta)] == ["Hm."]
    second = server.requests[1].body.decode()
    assert second.count(SIGNATURE) == 1 and "PARTIAL" not in second and second.rindex('"one"') < second.rindex('"two"')
    assert_accepted(dialect, server.bodies[1])


@pytest.mark.parametrize("target", DIALECTS)
@pytest.mark.parametrize("origin", DIALECTS)
async def test_a_history_moves_to_any_dialect_in_mid_tool_loop(origin, target):
    @tool(name="take.photo")
    def photo() -> list:
        return [{"shot": Image(PNG)}]

    def first_reply(request):
        photo_name = re.search(r"take_photo\w+", request.body.decode())[0]
        calls = [("x:" * 30, photo_name, {}), ("", "echo", {"value": ""}), ("call_0", "no such!", {})]
        return reply(origin, "Looking.", calls, signature=SIGNATURE)(request)

    conversation = Conversation()
    await conversation.append("Welcome.", role="assistant")
    config = AgentConfig(system_prompt="S", max_tokens=5000, effort="high", thinking=True)
    async with Server(first_reply) as first, Server(reply(target, "Done.")) as second:
        pause = [lambda ctx: Stop(StopCause.LOOP) if ctx.transcript.run.turns else None]
        prompt = ["See:", Image(PNG), Image.from_url("http://127.0.0.1/a.png"), PDF(PDF_BYTES)]
        starter = Agent(origin("m", base_url=first.url), tools=[echo, photo], config=config, guards=pause)
        await read(starter.stream(prompt, conversation=conversation))
        finisher = Agent(target("m", base_url=second.url), tools=[echo, photo], config=config)
        assert (await finisher.resume(Conversation.from_json(conversation.to_json()))).output == "Done."
    assert_accepted(origin, first.bodies[0])
    assert all(re.fullmatch(r"[\w-]{1,40}", call_id) for call_id in assert_accepted(target, second.bodies[0]))
    text = second.requests[0].body.decode()
    assert SIGNATURE not in text and "Hm." not in text and "commentary" not in text
    assert text.count("iVBORw0KGgouLi4u") == 2 and "http://127.0.0.1/a.png" in text and "JVBERi0xLjcgLi4uLg" in text
    assert text.count("skip_thought_signature_validator") == (target is Gemini)
    assert ("cache_control" in text) == (target is Anthropic) and "budget_tokens" not in text
    assert len(first.requests) == len(second.requests) == 1


@each_dialect
async def test_a_layers_change_to_a_reply_is_what_goes_back(dialect):
    async def redact(request, ctx, call_next):
        messages = [message.map_text(lambda text: text.replace("SECRET", "-")) for message in request.messages]
        return await call_next(evolve(request, messages=messages))

    first = reply(dialect, "A SECRET.", [("a", "echo", {"value": "SECRET"})], signature=SIGNATURE)
    async with Server(first, reply(dialect, "Done.")) as server:
        await Agent(dialect("m", base_url=server.url), tools=[echo], middleware=[redact]).run("go")
    assert b"SECRET" not in server.requests[1].body and SIGNATURE.encode() in server.requests[1].body


@each_dialect
async def test_a_cut_stream_is_never_whole_and_a_cut_reply_is_truncated(dialect):
    frames = reply(dialect, "Half an answer", streamed=True)(Seen("", {}, b"{}")).chunks
    finish = next(n for n, chunk in enumerate(frames) if re.search(rb'"stop"|end_turn|STOP|response\.completed', chunk))
    for end in range(finish + 1):
        with pytest.raises(ModelError) as caught:
            await decode(dialect, frames[:end])
        assert caught.value.retryable
    if dialect is not OpenAIChat:
        with pytest.raises(ModelError):
            await decode(dialect, [*frames[:finish], frame("[DONE]")])
    async with Server(reply(dialect, "Half", cut=True)) as server:
        agent = Agent(dialect("m", base_url=server.url))
        assert (
            (await agent.run("go")).stop_cause is (await read(agent.stream("go")))[1].stop_cause is StopCause.TRUNCATED
        )


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text", "id", "x"]), inner),
    max_leaves=4,
)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@each_dialect
@given(st.booleans(), st.lists(JSON, min_size=20, max_size=20), st.randoms(use_true_random=False))
def test_a_damaged_reply_is_read_or_is_a_model_error(dialect, streamed, junk, random):
    async def damage_each():
        for value in junk:
            http = reply(dialect, "Hi", [("a", "echo", {"v": 1})], signature=SIGNATURE, streamed=streamed)(
                Seen("", {}, b"{}")
            )
            events = [json.loads(chunk.removeprefix(b"data: ")) for chunk in http.chunks if b"[DONE]" not in chunk]
            owner, key = random.choice([place for event in events for place in places(event)])
            owner[key] = value
            chunks = sse(*events).chunks if streamed else [json.dumps(events[0]).encode()]
            try:
                response, _ = await decode(dialect, chunks, headers={"content-type": http.content_type})
            except ModelError as error:
                assert "127.0.0.1" in str(error)
            else:
                assert isinstance(response.text, str) and all(type(call.name) is str for call in response.tool_calls)

    asyncio.run(damage_each())


@each_dialect
async def test_unknown_events_and_fields_are_tolerated(dialect):
    frames = reply(dialect, "Hi", streamed=True)(Seen("", {}, b"{}")).chunks
    noisy = [
        piece for chunk in frames for piece in (frame({"type": "new.thing"}), chunk.replace(b'{"', b'{"new":[1],"'))
    ]
    assert (await decode(dialect, noisy))[0].text == "Hi"


@pytest.mark.parametrize(
    ("dialect", "model", "fields", "expected"),
    [
        (OpenAIChat, {}, {"effort": "xhigh"}, {"reasoning_effort": "xhigh"}),
        (OpenAIChat, {}, {"thinking": True}, {"reasoning_effort": "medium"}),
        (OpenAIChat, {}, {"thinking": False, "effort": "low"}, {"reasoning_effort": "none"}),
        (OpenAIChat, {"host": "openrouter"}, {"effort": "low"}, {"reasoning": {"effort": "low"}}),
        (OpenAIChat, {"host": "deepseek"}, {"thinking": False}, {"thinking": {"type": "disabled"}}),
        (OpenAIChat, {"host": "vllm"}, {"thinking": True}, {"chat_template_kwargs": {"enable_thinking": True}}),
        (OpenAIChat, {"host": "ollama"}, {"max_tokens": 99}, {"max_tokens": 99}),
        (OpenAIResponses, {}, {"effort": "max", "thinking": True}, {"reasoning": {"effort": "max", "summary": "auto"}}),
        (OpenAIResponses, {}, {"thinking": False}, {"reasoning": {"effort": "none"}, "store": False}),
        (Anthropic, {}, {"effort": "max"}, {"output_config": {"effort": "max"}}),
        (Anthropic, {}, {"thinking": False}, {"thinking": {"type": "disabled"}, "max_tokens": 8192}),
        (
            Anthropic,
            {"name": "claude-opus-4-7"},
            {"thinking": True},
            {"thinking": {"type": "adaptive", "display": "summarized"}},
        ),
        (
            Anthropic,
            {"name": "claude-sonnet-4-20250514"},
            {"thinking": True, "max_tokens": 1500},
            {"thinking": {"type": "enabled", "budget_tokens": 1024}},
        ),
        (Gemini, {}, {"effort": "max"}, {"generationConfig": {"thinkingConfig": {"thinkingLevel": "XHIGH"}}}),
        (Gemini, {}, {"thinking": False}, {"generationConfig": {"thinkingConfig": {"thinkingBudget": 0}}}),
        (
            Gemini,
            {"name": "gemini-2.5-pro"},
            {"thinking": True, "effort": "low"},
            {"generationConfig": {"thinkingConfig": {"includeThoughts": True, "thinkingBudget": 1024}}},
        ),
    ],
)
async def test_settings_on_the_wire(dialect, model, fields, expected):
    body = await sent(dialect, config=fields, **model)
    assert {key: body.get(key) for key in expected} == expected
    if "host" not in model:
        assert_accepted(dialect, body)


@each_dialect
async def test_unset_settings_send_nothing(dialect):
    assert not re.search("reason|think|effort|temperature|tool", json.dumps(await sent(dialect)))


@each_dialect
async def test_no_tools_keeps_them_listed_only_where_the_host_honours_it(dialect):
    known = await sent(dialect, host=OWN_HOST[dialect], tools=[echo], tool_choice="none")
    assert known["tools"] and "none" in json.dumps(known.get("tool_choice") or known["toolConfig"]).lower()
    assert_accepted(dialect, known)
    assert "tool" not in json.dumps(await sent(dialect, tools=[echo], tool_choice="none"))


@each_dialect
@pytest.mark.parametrize("form", [ResponseFormat.json_schema(CITY, name="city"), ResponseFormat.json_object()])
async def test_a_response_format_on_the_wire(dialect, form):
    body = await sent(dialect, host=OWN_HOST[dialect], response_format=form)
    assert_accepted(dialect, body)
    native = json.dumps([body.get(key) for key in ("response_format", "text", "output_config", "generationConfig")])
    assert "tools" not in body and (json.dumps(CITY) in native if form.schema else "JSON object" in json.dumps(body))


@each_dialect
@pytest.mark.parametrize("streamed", [False, True])
async def test_beside_tools_a_format_may_be_a_final_answer_tool_whose_json_is_the_text(dialect, streamed):
    answer = reply(dialect, "Here it is:", [("a", "final_answer", {"city": "Oslo"})], signature=SIGNATURE)
    async with Server(answer) as server:
        model, layer = (
            dialect("m", base_url=server.url, stream=streamed),
            changing(response_format=ResponseFormat.json_schema(CITY)),
        )
        agent = Agent(model, tools=[echo], stack=lambda _: [layer])
        events, result = await read(agent.stream("go"))
        await agent.run("more", conversation=result.conversation)
    assert json.loads(result.output) == {"city": "Oslo"} and events.text == result.text
    assert len(events.of(TextDelta)) == (2 if streamed and dialect is not Gemini else 1)
    assert [assert_accepted(dialect, body) for body in server.bodies] == [[], []]


@pytest.mark.parametrize(("dialect", "options"), [(Anthropic, {}), (OpenAIChat, {"host": "openrouter"})])
async def test_cache_marks_follow_the_stable_prefix_and_the_newest_message(dialect, options):
    def marked(value):
        return [
            owner.get("name") or owner.get("text") or owner["content"]
            for owner, key in places(value)
            if key == "cache_control"
        ]

    async with Server(reply(dialect, calls=[("a", "echo", {"value": "one"})]), reply(dialect, "Done.")) as server:
        agent = Agent(
            dialect("anthropic/m", base_url=server.url, **options),
            config={"system_prompt": "S"},
            instructions=lambda _: "I",
        )
        await agent.run("go", tools=[echo])
        await agent.run("go")
        await agent.run("go", tools=[echo], config={"cache_prompt": False})
    prefix = ["S", "echo"] if dialect is Anthropic else ["S"]
    assert [marked(body) for body in server.bodies] == [[*prefix, "go"], [*prefix, "one"], ["S"], []]


@each_dialect
async def test_each_request_extends_the_last_byte_for_byte(dialect):
    step = reply(dialect, "Hm", [("a", "echo", {"value": "one"})], signature=SIGNATURE)
    async with Server(step, step, reply(dialect, "Done.")) as server:
        await Agent(dialect("m", base_url=server.url), tools=[echo], config={"system_prompt": "S"}).run("go")
    first, second, third = (r.body.replace(b',"cache_control":{"type":"ephemeral"}', b"") for r in server.requests)
    assert second.startswith(first[:-2]) and third.startswith(second[:-2])


@pytest.mark.parametrize(
    ("dialect", "host", "media", "says"),
    [
        (OpenAIChat, None, PDF.from_url("http://127.0.0.1/a.pdf"), "a PDF by URL"),
        (OpenAIChat, "groq", PDF(PDF_BYTES), "a PDF"),
        (Anthropic, None, Image.from_url("gs://bucket/a.png"), "gs://"),
        (OpenAIResponses, None, Image(b"....ftypheic"), "image/heic"),
    ],
)
async def test_what_a_dialect_cannot_carry_is_refused_before_sending(dialect, host, media, says):
    async with Server(reply(dialect, "Hi")) as server:
        agent = Agent(dialect("m", base_url=server.url, host=host))
        with pytest.raises(ModelError, match=says) as caught:
            await agent.run(["See:", media])
        assert not server.requests
        assert (await agent.run("next", conversation=caught.value.partial.conversation)).output == "Hi"


def test_media_is_known_by_its_content(tmp_path):
    (tmp_path / "photo.JPG").write_bytes(PNG)
    assert Image.from_path(tmp_path / "photo.JPG") == Image(PNG, media_type="image/png")
    for build, says in [
        (lambda: PDF.from_path(tmp_path / "photo.JPG"), r"photo\.JPG.*not application/pdf"),
        (lambda: Image.from_path(tmp_path / "none.png"), r"none\.png"),
        (lambda: Image("photo.png"), "from_path"),
        (lambda: Image.from_url("file:///a.png"), "from_path"),
    ]:
        with pytest.raises(ConfigError, match=says):
            build()


@each_dialect
async def test_the_sdk_check_rejects_an_unknown_field_in_a_message(dialect):
    body = await sent(dialect)
    (body.get("messages") or body.get("input") or body["contents"])[-1]["made_up"] = 1
    with pytest.raises(Exception, match="made_up"):
        assert_accepted(dialect, body)
