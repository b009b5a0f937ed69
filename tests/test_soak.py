"""Many runs at once under faults, with consumers that leave. `AGENTRT_SOAK_RUNS=100000` makes it the long soak."""

import asyncio
import datetime
import gc
import itertools
import json
import logging
import os
import random
import re
import sys
import threading
import tracemalloc
from collections import Counter, deque
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from agentrt import Conversation, Image, ModelError, StopCause
from agentrt.events import HistoryCompacted, RequestAdapted
from agentrt.testing import EventRecorder
from tests.support.dialects import PNG
from tests.support.runs import assert_valid
from tests.support.server import Http, error, frame, sse
from tests.support.strict import scenes
from tests.support.strict.models import MODELS
from tests.support.strict.serving import StrictServer

RUNS = int(os.environ.get("AGENTRT_SOAK_RUNS", 1500))
AT_ONCE, ROUNDS = 50, 5
FIRST_DAY = datetime.datetime(2027, 1, 4, 12, tzinfo=datetime.UTC)
BLOCKS_A_CONNECTION = 150  # Both of its ends.
LONGEST_RUN_S, STALL_S = 1000, 2000  # Only a timeout gets a run past a stall in time.


def is_doomed(job):
    """Every one of its attempts fails."""
    return int(job) % 100 == 0


@dataclass
class Answer:
    text: str


def look(job: str) -> str:
    return f"RESULT {job}"


def final_reply(asked, text):
    if "final_answer" in asked.tools:
        return asked.reply(calls=[(asked.call_id("final_answer", 2), "final_answer", {"text": text})])
    if b"TYPED" in asked.seen.body:
        return asked.reply(json.dumps({"text": text}))
    return asked.reply(text)


def host(tries, seen):
    """Calls a tool and then answers, both with the job's own name. One attempt in five fails."""

    def answer(asked):
        if summary := scenes.reply_to_compaction(asked):
            return summary
        job = re.search(rb"JOB-(\d+)", asked.seen.body)[1].decode()
        if f"RESULT {job}".encode() in asked.seen.body:
            good = final_reply(asked, f"The answer to {job}.")
        else:
            good = asked.reply(calls=[(asked.call_id("look", 1), "look", {"job": job})])
        seen["attempts"] += 1
        tries[job] += 1
        rng = random.Random(f"{job} {tries[job]}")
        if is_doomed(job):
            return error(503)
        if rng.random() >= 0.2:
            return good
        seen["faults"] += 1
        body = b"".join(good.chunks)
        head = body[: rng.randrange(len(body) // 2)]
        return rng.choice(
            [
                error(429, headers={"retry-after": "1"}),
                error(503),
                b"",
                Http([head], content_type=good.content_type, drop=rng.random() < 0.5),
                Http([head, STALL_S], content_type=good.content_type),
                sse(*good.chunks[:-3], frame({"error": {"code": 503}})),
                asked.reply(rng.choice(["", "The ans"]), cut=True),
                asked.reply(" "),
            ]
        )

    return answer


def agent_on(model, models, rng, subscriber):
    """An agent with settings of its own and any other model as its fallback. Its day changes with every run."""
    days = itertools.count()
    return scenes.agent_with(
        lambda: {**scenes.random_settings(rng), "compact_at_tokens": 2000, "compact_keep_recent": 1},
        model,
        tools=[look, *rng.sample(scenes.ODD_TOOLS, 1)],
        policy={"fallback": {"models": [rng.choice([other for other in models if other is not model])]}},
        instructions=lambda ctx: f"This is run {ctx.run_id}.",
        clock=lambda: FIRST_DAY + datetime.timedelta(days=next(days)),
        subscribers=[subscriber],
    )


def random_run(job, rng):
    """A prompt and its options. Some runs have an image, a typed answer, a wrap-up or a history to compact."""
    prompt = [f"JOB-{job}"]
    options = {}
    kind = rng.choice(["image", "typed", "wrap-up", "history", *["plain"] * 20])
    if kind == "image":
        prompt.append(Image(PNG))
    elif kind == "typed":
        prompt.append("TYPED")
        options["output_type"] = Answer
    elif kind == "wrap-up":
        options["config"] = {"max_turns": 1}
    elif kind == "history":
        earlier = [{"role": "user", "content": "Tell all."}, {"role": "assistant", "content": "A long story. " * 700}]
        options["conversation"] = Conversation.from_messages(earlier)
    return prompt, options


async def one_run(agents, job):
    rng, events = random.Random(job), EventRecorder()
    agent, leave_at = rng.choice(agents), rng.randrange(80)
    prompt, options = random_run(job, rng)
    try:
        if rng.random() < 0.3:
            with suppress(TimeoutError):
                async with asyncio.timeout(rng.choice([1, None, None])) as patience:
                    result = await agent.run(prompt, **options)
            if patience.expired():
                return "left"
        else:
            async with agent.stream(prompt, **options) as run:
                async for event in run:
                    events(event)
                    if len(events.events) == leave_at:
                        break
                else:
                    result = await run.result()
            if len(events.events) == leave_at:
                await run.conversation.append("It is free, so its run has ended.")
                return "left"
            assert events.text.strip() == result.text
    except ModelError:
        assert events.text == ""
        return "doomed" if is_doomed(job) else "unlucky"
    assert_valid((await result.conversation.transcript()).messages)
    assert_right_output(result, job, options)
    return result.stop_cause.name


def assert_right_output(result, job, options):
    output = result.output if result.has_output else None
    right = f"The answer to {job}."
    expected = {StopCause.COMPLETED: [right], StopCause.NO_OUTPUT: [""], StopCause.TRUNCATED: [None]}
    if "output_type" in options:
        expected |= {StopCause.COMPLETED: [Answer(right)], StopCause.NO_OUTPUT: [None]}
    if "config" in options:
        expected[StopCause.MAX_TURNS] = [right, None]  # A fault may take the wrap-up's one reply.
    assert output in expected[result.stop_cause]


def threads_outside_pools():
    return {thread for thread in threading.enumerate() if not thread.name.startswith(("agentrt-tool_", "asyncio_"))}


async def test_no_wrong_answer_passes_and_nothing_piles_up(caplog):
    caplog.set_level(logging.ERROR, "agentrt")  # Or pytest itself would keep every warning.
    tries, seen, outcomes, blocks, threads = Counter(), Counter(), Counter(), [], threads_outside_pools()

    def notice(event):
        if isinstance(event, RequestAdapted | HistoryCompacted):
            seen[type(event).__name__] += 1

    async def work(jobs):
        for job in jobs:
            async with asyncio.timeout(LONGEST_RUN_S):
                outcome = await one_run(agents, job)
            outcomes[outcome] += 1

    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(StrictServer(spec, host(tries, seen))) for spec in MODELS]
        for server in servers:
            server.requests = deque(maxlen=0)
        timeouts = {"first_token_timeout_s": 20, "idle_timeout_s": 20}
        models = [server.model(**timeouts) for server in servers]
        agents = [agent_on(model, models, random.Random(number), notice) for number, model in enumerate(models)]
        stack.callback(tracemalloc.stop)
        for number in range(ROUNDS):  # The agents stay open throughout, as in a service.
            if number == ROUNDS - 1:
                tracemalloc.start()
            jobs = iter(range(number * RUNS // ROUNDS, (number + 1) * RUNS // ROUNDS))
            await asyncio.gather(*(work(jobs) for _ in range(AT_ONCE)))
            await asyncio.sleep(STALL_S + 1)
            tries.clear()
            gc.collect()
            idle_connections = sum(len(server.open) for server in servers)
            blocks.append(sys.getallocatedblocks() - BLOCKS_A_CONNECTION * idle_connections)
            assert len(asyncio.all_tasks()) == 1 + idle_connections <= 1 + len(servers) * AT_ONCE
        kept_bytes = tracemalloc.get_traced_memory()[0]
        for agent in agents:
            await agent.aclose()
        await asyncio.sleep(60)
        assert len(asyncio.all_tasks()) == 1 and not any(server.open for server in servers)
    print(dict(outcomes), dict(seen), "allocated blocks:", blocks, "bytes kept from the last round:", kept_bytes)
    assert outcomes.total() == RUNS and outcomes["COMPLETED"] > 0.7 * RUNS and outcomes["left"] > 0.05 * RUNS
    assert seen["RequestAdapted"] == 0
    assert seen["HistoryCompacted"] > 0
    assert outcomes["MAX_TURNS"] > 0
    assert outcomes["doomed"] > 0 and outcomes["unlucky"] <= RUNS / 1000
    assert blocks[-1] - blocks[1] < 5000 and kept_bytes < 2 * 2**20 and threads_outside_pools() <= threads
