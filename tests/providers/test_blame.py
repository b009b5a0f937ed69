"""An error is put down to the right thing."""

import pytest

from agentrt import Agent, ContextOverflow, Conversation, FallbackPolicy, Image, ModelError
from agentrt.events import ContentWithheld, HistoryCompacted
from agentrt.providers import OpenAIChat
from agentrt.testing import EventRecorder, ScriptedModel
from tests.support.dialects import PNG
from tests.support.hosts import hosted, says
from tests.support.runs import continued, read
from tests.support.server import Server, error

LONG = "clause " * 8000
HISTORY = [{"role": role, "content": "words " * 300} for _ in range(15) for role in ("user", "assistant")]


async def after(reply, prompt, conversation=None):
    """The error of a run that gets `reply`, what the next run sends of its prompt, and what that run reports."""
    conversation, events = conversation or Conversation(), EventRecorder()
    async with Server(reply) as server:
        with pytest.raises(ModelError) as caught:
            await Agent(OpenAIChat("m", base_url=server.url)).run(prompt, conversation=conversation)
    model = ScriptedModel(["ok"])
    await Agent(model, observers=[events]).run("next", conversation=conversation)
    withheld = [(event.reason, event.messages) for event in events.of(ContentWithheld)]
    return caught.value, model.requests[0].messages[-2], withheld


@pytest.mark.parametrize(
    "message",
    [
        "input length and `max_tokens` exceed context limit: 195000 + 8192 > 200000",
        "Input tokens exceed the configured limit of 272000 tokens.",
        "Your input exceeds the context window of this model.",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193.",
        "Range of input length should be [1, 30720]",
        "Too many input tokens. Max input tokens: 8192",
    ],
)
async def test_an_overflow_is_known_and_shortens_the_text_that_caused_it(message):
    failure, kept, withheld = await after(error(400, message), LONG)
    assert isinstance(failure, ContextOverflow)
    assert len(kept.text) < 5000
    assert withheld == [("length", 1)]


async def test_an_overflow_of_the_history_keeps_the_prompt():
    _, kept, withheld = await after(error(400, "prompt is too long"), "Order 7", Conversation.from_messages(HISTORY))
    assert (kept.text, withheld) == ("Order 7", [])


@pytest.mark.parametrize(
    "reply",
    [
        error(400, "You have reached your specified workspace API usage limits."),
        error(429, code="credit_balance_exhausted"),
        error(429, code="project_spend_limit_exceeded"),
        error(429, type="exceeded_current_quota_error"),
        error(429, code="1310"),
        error(429, "Your team has either used all available credits or reached its monthly spending limit."),
        error(400, "Budget has been exceeded! Current cost: 10"),
        error(400, "User location is not supported for the API use."),
        error(400, "This organization has been disabled."),
        error(400, "Invalid 'tools[0].function.description': string too long.", code="string_above_max_length"),
        error(400, "Invalid Responses API request", code="invalid_prompt"),
        error(400, "Invalid schema for function 'read_file': invalid file type."),
    ],
)
async def test_an_error_of_the_account_or_the_set_up_is_final_and_keeps_everything(reply):
    failure, kept, withheld = await after(reply, [LONG, Image(PNG)])
    assert not failure.retryable
    assert (kept.content, withheld) == ((LONG, Image(PNG)), [])


@pytest.mark.parametrize(
    "reply",
    [
        error(400, "Could not process image"),
        error(400, "unknown variant `image_url`, expected `text`"),
        error(400, "messages[0].content must be a string"),
        error(400, "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum"),
        error(400, "You uploaded an unsupported image."),
        error(404, "No endpoints found that support image input"),
        error(500, "image input is not supported - hint: you may need to provide the mmproj"),
    ],
)
async def test_refused_media_goes_and_the_text_beside_it_stays(reply):
    _, kept, withheld = await after(reply, [LONG, Image(PNG)])
    assert kept.text.startswith(LONG)
    assert (kept.media, withheld) == ((), [("media", 1)])


@pytest.mark.parametrize("retryable", [True, False])
async def test_a_small_fallback_never_costs_the_prompt_its_text(retryable):
    down = ScriptedModel(lambda _: ModelError("down", retryable=retryable), context_window=200_000)
    policy, conversation = {"fallback": FallbackPolicy([ScriptedModel([], context_window=8000)])}, Conversation()
    with pytest.raises(ModelError, match="every model failed"):
        await Agent(down, policy=policy).run(LONG, conversation=conversation)
    assert (await continued(conversation))[0].text == LONG


async def test_a_small_fallback_is_passed_over_and_nothing_is_compacted():
    down = ScriptedModel(lambda _: ModelError("down"), context_window=200_000)
    spares = [ScriptedModel([f"{size}"], context_window=size) for size in (4000, 200_000)]
    agent = Agent(down, policy={"fallback": FallbackPolicy(spares)})
    events, result = await read(agent.stream("go", conversation=Conversation.from_messages(HISTORY)))
    assert result.output == "200000"
    assert not events.of(HistoryCompacted)


async def test_a_model_whose_profile_has_a_window_is_compacted_once_its_host_says_so():
    def host(request):
        too_long = len(request.json["messages"]) > 25
        return error(400, "prompt is too long") if too_long else says()(request)

    async with Server(host) as server:
        agent = Agent(hosted("anthropic:claude-sonnet-5-5", server))
        events, result = await read(agent.stream("go", conversation=Conversation.from_messages(HISTORY)))
    assert result.output == "ok"
    assert len(events.of(HistoryCompacted)) == 1


@pytest.mark.parametrize("message", ["Too many tokens, please wait before trying again.", "retry budget exceeded"])
async def test_a_passing_error_that_sounds_final_is_retried(message):
    async with Server(error(503, message), says()) as server:
        assert (await Agent(OpenAIChat("m", base_url=server.url)).run("go")).output == "ok"


async def test_a_history_that_was_compacted_for_a_fallback_is_whole_again_afterwards():
    down, small = ScriptedModel(lambda _: ModelError("down")), ScriptedModel(lambda _: "ok", context_window=4000)
    agent = Agent(down, policy={"fallback": FallbackPolicy([small])})
    events, result = await read(agent.stream("go", conversation=Conversation.from_messages(HISTORY)))
    assert result.output == "ok"
    assert [event.lasting for event in events.of(HistoryCompacted)] == [False]
    assert len(await continued(result.conversation)) == len(HISTORY) + 3


async def test_an_overflow_that_the_cap_caused_keeps_the_prompt():
    conversation = Conversation()
    message = (
        "The maximum context length is 8192. You requested 46000 (14000 in the messages, 32000 in the completion)."
    )
    async with Server(error(400, message)) as server:
        agent = Agent(OpenAIChat("m", base_url=server.url), config={"max_tokens": 32_000})
        with pytest.raises(ContextOverflow):
            await agent.run(LONG, conversation=conversation)
    assert (await continued(conversation))[0].text == LONG


async def test_a_word_in_the_models_name_blames_nothing():
    async with Server(error(400, "The model flash-thinking-image is not supported")) as server:
        agent = Agent(OpenAIChat("flash-thinking-image", base_url=server.url), config={"effort": "high"})
        with pytest.raises(ModelError) as caught:
            await agent.run(["go", Image(PNG)])
    assert len(server.requests) == 1
    assert not caught.value.prompt_refused
