"""Which of Ollama's counts mean that it cut the prompt. The figures follow what Ollama 0.24 reports."""

import pytest

from agentrt import (
    Agent,
    ContextOverflow,
    Image,
    Request,
    Response,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
    providers,
)
from agentrt.providers.ollama import refuse_cut_prompt
from agentrt.testing import ScriptedModel
from tests.support.server import Server, as_json, error, whole

NAME = "qwen3"
WINDOW = 4096
CHINESE = "今天天气很好我们去公园散步"
PICTURE = Image.from_url("https://example.com/cat.png")


def loaded(name="qwen3:latest", window=WINDOW, family="qwen3"):
    model = {"name": name, "context_length": window, "details": {"family": family}}
    return {"models": [{"name": "other:latest", "context_length": 600}, model]}


LOADED = loaded()


def words(count):
    return " word" * count


def reply(text="ok", counted=0, **fields):
    return Response(text, usage=Usage(counted), **{"model": NAME, **fields})


def call(**arguments):
    return reply("", tool_calls=[ToolCall("1", "read", arguments)])


def result(text):
    return ToolResult("1", "read", text)


async def is_cut(messages, count, listing=LOADED, *, name=NAME, asked=None, **fields):
    async def get_json(path):
        if asked is not None:
            asked.append(path)
        return listing

    messages = [UserMessage(message) if isinstance(message, str) else message for message in messages]
    request = Request(ScriptedModel([]), messages=messages, **fields)
    try:
        await refuse_cut_prompt(request, reply(counted=count), name, get_json)
    except ContextOverflow:
        return True
    return False


CUT = {
    "one long message": ([words(9000)], WINDOW),
    "dense text that fills the window": ([CHINESE * 400], WINDOW),
    "many short messages": ([*[words(20), reply()] * 200, "hi"], 4080),
    "an early message, dropped whole": ([words(5000), reply(), "hi"], 15),
    "an early message that fits alone": ([words(3000), reply(), CHINESE * 150], 2000),
    "an early message of digits": (["1234567890" * 1300, reply(), "hi"], 15),
    "an early message of Chinese": ([CHINESE * 400, reply(), "hi"], 15),
    "an early message of one letter": (["x" * 40_000, reply(), "hi"], 15),
    "an early message with images": ([UserMessage((words(600), PICTURE)), reply(), "hi"], 15),
    "an early tool result": (["hi", call(), result(words(3000)), call(), result(words(2000))], 2200),
    "a call's arguments": (["hi", call(files=[{"text": words(5000)}]), result("saved")], 130),
}

FITS = {
    "one token under the window": ([words(4087)], WINDOW - 1),
    "many messages just under the window": ([*[words(20), reply()] * 130, "hi"], 4040),
    "runs of spaces": (["hi", reply(), ("a" + " " * 100) * 1000], 3020),
    "rules": ([("-" * 80 + "\n") * 1500, reply(), "hi"], 3020),
    "long words": ([" internationalization" * 2000, reply(), "hi"], 4020),
    "a repeated phrase in Japanese": (["ありがとうございます。" * 2000, reply(), "hi"], 4020),
    "a repeated Chinese character": (["哈" * 16_000, reply(), "hi"], 4020),
    "words with combining marks": ([" हिन्दी" * 4000, reply(), "hi"], 4020),
    "reasoning that the template strips": (["hi", reply(reasoning=words(9000)), "hi"], 21),
    "inline reasoning": (["hi", reply(f"<think>{words(9000)}</think>ok"), "hi"], 21),
    "images that the model is not shown": ([UserMessage(("hi", *[PICTURE] * 9))], 60),
    "no count": ([words(9000)], 0),
}


@pytest.mark.parametrize("case", CUT)
async def test_a_cut_is_refused(case):
    assert await is_cut(*CUT[case])


@pytest.mark.parametrize("listing", [LOADED, None])
@pytest.mark.parametrize("case", FITS)
async def test_a_prompt_that_fits_is_not_refused(case, listing):
    assert not await is_cut(*FITS[case], listing)


async def test_the_system_prompt_counts():
    assert await is_cut([words(400), reply(), "hi"], 3820, system=words(3800))


async def test_tools_do_not_count_since_ollama_leaves_out_parts_of_them():
    tool = Tool("read", "Read.", {"type": "object", "title": words(9000)}, print)
    assert not await is_cut([words(600), reply(), "hi"], 740, tools=(tool,))


async def test_text_that_a_template_leaves_out_is_not_blamed_on_a_window_with_room():
    assert not await is_cut([words(900), reply(), "hi"], 15, loaded(window=32_768))


async def test_the_server_is_asked_only_about_a_sizeable_prompt():
    asked = []
    await is_cut([words(100)], 108, asked=asked)
    assert asked == []
    await is_cut([words(1000)], 1008, asked=asked)
    assert asked == ["/api/ps"]


@pytest.mark.parametrize("name", ["qwen3", "Qwen3:LATEST", "library/qwen3", "registry.ollama.ai/library/qwen3"])
async def test_the_model_is_found_under_any_form_of_its_name(name):
    assert await is_cut([words(4100)], WINDOW, name=name)


@pytest.mark.parametrize(
    "listing",
    [
        None,
        [],
        {"models": None},
        {"models": [None, {}]},
        loaded("qwen3:8b"),
        loaded(window=None),
        loaded(window="4096"),
        loaded(window=0),
        loaded(window=2048),
    ],
)
async def test_without_a_usable_window_only_a_count_far_too_low_is_a_cut(listing):
    assert not await is_cut([words(8000)], WINDOW, listing)
    assert await is_cut([words(8400)], WINDOW, listing)


async def nearly_full(**fields):
    """A conversation that Ollama has counted at 4,050 tokens, which is far more than the fewest that it could hold."""
    messages = [UserMessage(CHINESE * 5), reply(), UserMessage(CHINESE * 300)]
    assert not await is_cut(messages, 4050, **fields)
    return [*messages, reply(counted=4050)]


async def test_an_earlier_count_shows_a_small_cut():
    assert await is_cut([*await nearly_full(), words(60)], 4060)


async def test_an_earlier_count_shows_a_cut_in_a_tool_loop():
    messages = [UserMessage("Read both."), call(), result(CHINESE * 200)]
    assert not await is_cut(messages, 2700)
    assert await is_cut([*messages, call(), result(CHINESE * 200)], 2700)


@pytest.mark.parametrize(("family", "cut"), [("qwen3", True), ("llama", False)])
async def test_a_first_result_that_pushes_out_the_question_is_a_cut_unless_the_template_hides_tools(family, cut):
    question = UserMessage(words(300))
    assert not await is_cut([question], 2000)  # Most of that is tools.
    assert await is_cut([question, call(), result(words(2200))], 3920, loaded(family=family)) is cut


async def test_an_earlier_count_is_not_used_after_the_instructions_change():
    messages = await nearly_full(system=words(100))
    assert not await is_cut([*messages, words(60)], 4020, system="Be brief.")


async def test_an_earlier_count_is_not_used_after_the_tools_change():
    messages = await nearly_full(tools=(Tool("read", "Read.", {"type": "object"}, print),))
    assert not await is_cut([*messages, words(60)], 4020)


async def test_an_earlier_count_is_not_used_after_older_messages_were_summarised():
    messages = await nearly_full()
    assert not await is_cut(["A summary.", *messages[2:], words(60)], 4070)


async def test_a_count_from_a_tool_loop_is_not_used_once_its_reasoning_is_stripped():
    thought = reply("", reasoning=words(3900), tool_calls=[ToolCall("1", "read")])
    messages = [UserMessage("hi"), thought, result("text")]
    assert not await is_cut(messages, 4050)
    assert not await is_cut([*messages, reply(counted=4050), words(600)], 760)


def stored(**fields):
    return [CHINESE * 5, reply(), CHINESE * 300, reply(counted=4050, **fields), words(60)]


async def test_stored_usage_shows_a_small_cut():
    assert await is_cut(stored(), 4060)


async def test_stored_usage_is_not_used_for_a_prompt_that_has_become_much_shorter():
    assert not await is_cut(stored(), 2500)


async def test_stored_usage_of_another_model_is_not_used():
    assert not await is_cut(stored(model="other"), 4060)


@pytest.mark.real_time
@pytest.mark.parametrize(
    ("listing", "window"),
    [(as_json(LOADED), "window of 4,096 tokens for"), (error(404), "window for"), (error(501), "window for")],
)
async def test_a_run_fails_and_says_how_to_raise_the_window(listing, window):
    answer = whole("No idea.", usage={"prompt_tokens": WINDOW, "completion_tokens": 3})
    async with (
        Server(answer, listing) as server,
        Agent(providers.model("ollama:qwen3", base_url=server.url)) as agent,
    ):
        with pytest.raises(ContextOverflow, match=f"{window} qwen3.*OLLAMA_CONTEXT_LENGTH.*num_ctx"):
            await agent.run(words(9000))
    assert [request.path for request in server.requests] == ["/v1/chat/completions", "/api/ps"]
