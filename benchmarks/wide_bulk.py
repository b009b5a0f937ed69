"""Jobs of `wide.py`: `agent.map`, and the same items under `override` and `recording`."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from agentrt import Agent, Prices
from agentrt.providers import OpenAIChat
from agentrt.testing import ScriptedModel, call, override, recording

from wide_case import DONE, Jobs, case, case_in_each_store, echo, finish, served
from wide_host import HOST

# isort: split


async def answer_all(agent: Agent, size: int, **options: Any) -> None:
    outputs = [outcome.output async for outcome in agent.map(map(str, range(size)), **options)]
    assert outputs == ["Done."] * size


@case("`map` of {} items under a cap", 50, max_cost_usd=100)
@case("`map` of {} items", 50)
async def mapping(size: int, **options: Any) -> Jobs:
    model = OpenAIChat("m", base_url=HOST.script(DONE), prices=Prices(input=1, output=5))
    yield partial(answer_all, Agent(model), size, **options)


@case_in_each_store("`map` of {} items, twice,", 10)
async def stored_mapping(size: int, new_store: Any) -> Jobs:
    async def job() -> None:
        await answer_all(agent, size, store=store)
        await answer_all(agent, size, store=store)

    agent = Agent(served(DONE))
    async with new_store() as store:
        yield job


@case("{} runs under `override`", 50)
async def overriding(size: int) -> Jobs:
    async def job() -> None:
        with override(model=ScriptedModel(lambda _: "Done.")):
            await answer_all(Agent("openai:gpt-5"), size)

    yield job


async def twice_recorded(work: Callable[[], Any]) -> None:
    with TemporaryDirectory() as folder, patch.dict(os.environ, CI=""):
        for _ in range(2):
            with recording(Path(folder, "tape.json")):
                await work()


@case("Recording and replaying {} runs", 50)
async def many_recorded(size: int) -> Jobs:
    agent = Agent(ScriptedModel(["Done."] * size))
    yield partial(twice_recorded, partial(answer_all, agent, size))


@case("Recording and replaying a run of {} turns", 20)
async def long_recorded(size: int) -> Jobs:
    script = [*[call("echo", text="x")] * (size - 1), "Done."]
    agent = Agent(ScriptedModel(script), tools=[echo], config={"max_turns": size})
    yield partial(twice_recorded, partial(finish, agent))
