"""`agentrt check` against a host on loopback that can be told to refuse, or to answer wrongly."""

import base64
import json
import struct
import zlib

import pytest

from tests.cli.driving import cli, on_terminal, results_in
from tests.support.ollama import free_port
from tests.support.server import Server, call_delta, error, streamed, whole

pytestmark = pytest.mark.real_time

CHECKS = "reply,tool loop,typed output,image,thinking on,thinking off,new instructions,cache hit".split(",")
ALL_WORKED = dict.fromkeys(CHECKS, "worked")
PROMPTS = {
    "capital": "reply",
    "locker": "tool loop",
    "Ada": "typed output",
    "colours": "image",
    "Your name is": "new instructions",
    "Shelf": "cache hit",
}


def check_of(body):
    said = json.dumps(body["messages"])
    for word, check in PROMPTS.items():
        if word in said:
            return check
    return "thinking on" if thinks(body) else "thinking off"


def thinks(body):
    return body.get("chat_template_kwargs", {}).get("enable_thinking", False)


def say(body, text, reasoning=None, *, cached=0, output=5):
    if body.get("stream"):
        thought = [{"choices": [{"delta": {"reasoning_content": reasoning}}]}] if reasoning else []
        return streamed(*thought, text)
    usage = {"prompt_tokens": 10 + cached, "completion_tokens": output}
    return whole(text, usage={**usage, "prompt_tokens_details": {"cached_tokens": cached}}, reasoning_content=reasoning)


def rightly(body):
    last = body["messages"][-1]
    match check_of(body):
        case "reply":
            return say(body, "Paris.")
        case "tool loop" if last["role"] == "tool":
            return say(body, f"It is {last['content']}.")
        case "tool loop":
            return streamed(call_delta('{"locker": 12}', "locker_code", id="call_1", index=0), finish="tool_calls")
        case "typed output":
            return say(body, '{"name": "Ada", "age": 36}')
        case "image":
            return say(body, "Green and yellow.")
        case "new instructions":
            return say(body, body["messages"][0]["content"], "Hm." if thinks(body) else None)
        case "cache hit":
            return say(body, "503", cached=1024)
        case _:
            return say(body, "157", "Hm." if thinks(body) else None)


def host(**changes):
    """A server that answers rightly, but for the checks in `changes`. Each is a reply, or a function of the body."""

    def answer(request):
        reply = changes.get(check_of(request.json).replace(" ", "_"), rightly)
        return reply(request.json) if callable(reply) else reply

    return Server(answer)


async def check(**changes):
    async with host(**changes) as server:
        return await cli("check", "llamacpp:m", server=server), server


def bodies_of(server, name):
    return [body for body in server.bodies if check_of(body) == name]


async def test_everything_works_in_a_few_capped_requests():
    ended, server = await check()
    assert results_in(ended.out) == ALL_WORKED
    assert (ended.code, ended.err) == (0, "")
    assert "total: 2,158 in, 55 out, 2,048 cached, no price" in ended.out
    assert [body["max_tokens"] for body in server.bodies] == [4096] * 11

    first, second = bodies_of(server, "new instructions")
    assert first["messages"][0] != second["messages"][0]
    assert second["messages"][2]["reasoning_content"] == "Hm."

    url = bodies_of(server, "image")[0]["messages"][-1]["content"][1]["image_url"]["url"]
    png = base64.b64decode(url.removeprefix("data:image/png;base64,"))
    width, height = struct.unpack(">II", png[16:24])
    assert len(zlib.decompress(png[41:-16])) == height * (1 + 3 * width)


async def test_a_priced_model_shows_each_cost_and_their_sum(monkeypatch):
    async with host() as server:
        monkeypatch.setenv("CEREBRAS_BASE_URL", server.url)
        monkeypatch.setenv("CEREBRAS_API_KEY", "key")
        ended = await cli("check", "cerebras:gpt-oss-120b")
    *costs, total = [float(word.strip("$,")) for word in ended.out.split() if word.startswith("$")]
    assert len(costs) == len(CHECKS)
    assert total > 0
    assert total == pytest.approx(sum(costs), abs=1e-5)


async def test_a_refusal_fails_its_own_check_only():
    ended, _ = await check(typed_output=error(400, "no schemas\nhere \x1b[2J"))
    assert results_in(ended.out) == ALL_WORKED | {"typed output": "failed"}
    assert "no schemas here" in ended.out
    assert "\x1b" not in ended.out
    assert ended.code == 1


async def test_wrong_answers_are_not_failures_of_the_host():
    ended, _ = await check(
        reply=whole("Lyon \x1b[2J [/bold]"),
        tool_loop=streamed("It is 1234."),
        typed_output=whole("Ada, 36"),
        image=whole("Green", finish="length"),
        new_instructions=lambda body: say(body, "Maple"),
    )
    wrong = dict.fromkeys(["reply", "tool loop", "typed output", "image", "new instructions"], "wrong")
    assert results_in(ended.out) == ALL_WORKED | wrong
    assert r"expected Paris, got: Lyon \x1b[2J [/bold]" in ended.out
    assert "called no tool" in ended.out
    assert ended.code == 3


async def test_a_model_that_never_stops_calling_is_stopped():
    call = streamed(call_delta('{"locker": 12}', "locker_code", id="call_1", index=0), finish="tool_calls")
    ended, server = await check(tool_loop=call)
    assert results_in(ended.out)["tool loop"] == "wrong"
    assert len(bodies_of(server, "tool loop")) == 3


async def test_a_missing_ability_is_no_fault():
    ended, _ = await check(
        tool_loop=error(400, "m does not support tools"),
        image=error(400, "image input is not supported"),
    )
    lacking = dict.fromkeys(["tool loop", "image"], "unsupported")
    assert results_in(ended.out) == ALL_WORKED | lacking
    assert ended.code == 0


async def test_a_field_that_had_to_be_adapted_is_shown():
    def answer(request):
        if "stream_options" in request.json:
            return error(400, "Unrecognized request argument supplied: stream_options")
        return rightly(request.json)

    async with Server(answer) as server:
        ended = await cli("check", "llamacpp:m", server=server)
    assert results_in(ended.out) == ALL_WORKED
    assert ended.out.count("adapted: m refused stream_options (HTTP 400)") == 1
    assert ended.code == 0


async def test_a_refused_field_is_not_taken_for_a_missing_ability():
    ended, _ = await check(image=error(400, "this endpoint does not support image_url.detail"))
    assert results_in(ended.out)["image"] == "failed"


async def test_effects_that_do_not_show_are_unconfirmed():
    ended, server = await check(
        thinking_on=streamed("157"),
        thinking_off=lambda body: say(body, "157", output=300),  # Hidden reasoning.
        cache_hit=lambda body: say(body, "503", cached=3),
    )
    unconfirmed = dict.fromkeys(["thinking on", "thinking off", "cache hit"], "unconfirmed")
    assert results_in(ended.out) == ALL_WORKED | unconfirmed
    assert not any(map(thinks, bodies_of(server, "new instructions")))
    assert ended.code == 0


@pytest.mark.parametrize(
    ("long_reply", "result"),
    [(rightly, "worked"), (lambda _: error(400, "too long", code="context_length_exceeded"), "unconfirmed")],
)
async def test_a_longer_prompt_is_tried_when_the_short_one_is_not_cached(long_reply, result):
    def answer(body):
        is_long = len(body["messages"][0]["content"].split()) > 3900
        return long_reply(body) if is_long else say(body, "503")

    ended, _ = await check(cache_hit=answer)
    assert results_in(ended.out)["cache hit"] == result
    assert ended.code == 0


@pytest.mark.parametrize("status", [401, 400])  # Google answers a bad key with 400.
async def test_a_bad_key_stops_after_the_first_check(status):
    ended, server = await check(reply=error(status, "API key not valid"))
    assert results_in(ended.out) == dict.fromkeys(CHECKS, "skipped") | {"reply": "failed"}
    assert "API key not valid" in ended.out
    assert len(server.requests) == 1
    assert ended.code == 1


async def test_an_unreachable_host_stops_after_the_first_check(monkeypatch):
    monkeypatch.setenv("LLAMACPP_BASE_URL", f"http://127.0.0.1:{free_port()}")
    ended = await cli("check", "llamacpp:m")
    assert results_in(ended.out) == dict.fromkeys(CHECKS, "skipped") | {"reply": "failed"}
    assert "could not be reached" in ended.out
    assert ended.code == 1


@pytest.mark.parametrize("arguments", [[], ["m"], ["nowhere:m"], ["azure:m"]])
async def test_a_mistake_is_one_line(arguments):
    ended = await cli("check", *arguments)
    assert (ended.code, ended.out) == (2, "")
    assert len(ended.err.splitlines()) == 1


async def test_a_terminal_shows_progress():
    async with host() as server, on_terminal("check", "llamacpp:m", server=server) as terminal:
        assert await terminal.ended() == 0
    assert "checking: image" in terminal.text()
    assert results_in(terminal.text()) == ALL_WORKED
