"""Against a real Ollama, with llama-server beside it: `agentrt check`, and prompts that are too long."""

import pytest
from local_model import Unavailable
from local_model.cache import ensure

from agentrt import Agent, ContextOverflow, Conversation, providers
from agentrt.providers import Anthropic, OpenAIChat, OpenAIResponses
from agentrt.stores import SQLiteStore
from tests.cli.driving import cli, results_in
from tests.support.ollama import NAME, ollama_server
from tests.support.programs import require

pytestmark = pytest.mark.real_time

WINDOW = 640  # Small, since a CPU takes seconds to read even this much.
BRIEF = {"max_tokens": 4}


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    require("ollama")  # Before the model is fetched.
    try:
        weights = ensure().model
    except Unavailable as error:
        pytest.skip(str(error))
    with ollama_server(tmp_path_factory.mktemp("ollama"), weights, WINDOW) as address:
        yield address


def agent_on(ollama, dialect=OpenAIChat, **keywords):
    keywords.setdefault("config", BRIEF)
    return Agent(dialect(NAME, host="ollama", base_url=f"{ollama}/v1"), clock=None, **keywords)


def words(count):
    """Text of this many tokens."""
    return " word" * count


async def checked(model):
    """The exit code of `agentrt check`, and each check's result."""
    ended = await cli("check", model, timeout_s=300)
    print(ended.out)
    assert ended.err == ""
    return ended.code, results_in(ended.out)


async def test_check_runs_on_ollama(ollama, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", ollama)
    code, results = await checked(f"ollama:{NAME}")
    assert code == 3  # Ollama takes an image for a model that cannot see it.
    assert results["reply"] == "worked"
    assert results["tool loop"] == "worked"
    assert results["typed output"] == "worked"
    assert results["image"] == "wrong"
    assert results["thinking on"] == "unconfirmed"  # Ollama refuses, and is asked again without thinking.
    assert results["cache hit"] == "unconfirmed"


async def test_check_runs_on_llama_server(llama, monkeypatch):
    monkeypatch.setenv("LLAMACPP_BASE_URL", llama.base_url)
    code, results = await checked(f"llamacpp:{llama.name}")
    assert code in (0, 3)  # This server samples at random, and so small a model is sometimes wrong.
    assert results["image"] == "unsupported"
    assert results["cache hit"] == "worked"


async def test_an_over_long_prompt_is_an_overflow_on_llama_server(llama):
    async with Agent(providers.model(f"llamacpp:{llama.name}", base_url=llama.base_url)) as agent:
        with pytest.raises(ContextOverflow):
            await agent.run(words(9000))


@pytest.mark.parametrize("dialect", [OpenAIChat, OpenAIResponses, Anthropic])
async def test_an_over_long_prompt_is_an_overflow_on_ollama(ollama, dialect):
    async with agent_on(ollama, dialect) as agent:
        with pytest.raises(ContextOverflow, match=f"window of {WINDOW} tokens.*OLLAMA_CONTEXT_LENGTH"):
            await agent.run(words(9000))


async def test_a_prompt_just_under_the_window_is_answered_from_the_cache_too(ollama):
    async with agent_on(ollama) as agent:
        for _ in range(2):
            result = await agent.run(words(WINDOW - 12))
            assert WINDOW - 8 < result.usage.input_tokens < WINDOW


async def test_a_large_prompt_of_few_tokens_is_answered(ollama):
    async with agent_on(ollama) as agent:
        result = await agent.run(("cell" + " " * 70 + "\n") * 180)
    assert 500 < result.usage.input_tokens < WINDOW


async def test_an_early_message_that_is_dropped_whole_is_an_overflow(ollama):
    conversation = Conversation()
    async with agent_on(ollama) as agent:
        await agent.run(words(WINDOW - 60), conversation=conversation)
        with pytest.raises(ContextOverflow):
            await agent.run(words(80), conversation=conversation)


async def test_a_tool_result_that_pushes_out_the_question_is_an_overflow(ollama):
    def read_report() -> str:
        """Read the report."""
        return words(WINDOW - 200)

    async with agent_on(ollama, tools=[read_report], config={"max_tokens": 40}) as agent:
        with pytest.raises(ContextOverflow):
            await agent.run("-" * 3000 + words(60) + "\nCall the read_report tool.")


@pytest.mark.parametrize("stored", [False, True])
async def test_a_growing_conversation_overflows_when_its_oldest_message_is_dropped(ollama, stored, tmp_path):
    # Chinese takes far more tokens than the fewest that it could, so only the earlier counts show this cut.
    config = {"max_tokens": 30, "system_prompt": "今天天气很好我们去公园散步" * 28}
    in_memory = Conversation()
    counts = []
    async with agent_on(ollama, config=config) as agent:
        with pytest.raises(ContextOverflow):
            for number in range(30):
                async with SQLiteStore(tmp_path / "store.db") as store:
                    conversation = store.conversation("chat") if stored else in_memory
                    result = await agent.run(f"What is {number} plus one?", conversation=conversation)
                counts.append(result.usage.input_tokens)
    assert counts == sorted(set(counts))  # Each prompt that was answered was longer than the last.
    assert counts[-1] > WINDOW - 60
