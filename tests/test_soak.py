"""Many runs at once under faults, with consumers that leave. `AGENTRT_SOAK_RUNS=100000` makes it the long soak."""

import asyncio
import gc
import logging
import os
import random
import sys
import threading
from collections import Counter, deque

import pytest

from agentrt import Agent, FallbackPolicy, ModelError, RunPolicy, StopCause
from agentrt.testing import EventRecorder
from tests.support.dialects import DIALECTS, reply
from tests.support.runs import assert_valid
from tests.support.server import Http, Server, error, frame, sse

RUNS = int(os.environ.get("AGENTRT_SOAK_RUNS", 1500))
AT_ONCE, ROUNDS = 50, 5


def look(job: str) -> str:
    return f"RESULT {job}"


def host(dialect, rng, seen):
    """Calls a tool and then answers, both with the job's own name. One attempt in five fails."""

    def answer(request):
        job = request.body.partition(b"JOB-")[2].partition(b'"')[0].decode()
        first = f"RESULT {job}".encode() not in request.body
        good = (
            reply(dialect, calls=[("a", "look", {"job": job})]) if first else reply(dialect, f"The answer to {job}.")
        )(request)
        seen["attempts"] += 1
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
                Http([head, 30], content_type=good.content_type),
                sse(*good.chunks[:-3], frame({"error": {"code": 503}})),
                reply(dialect, rng.choice(["", "The ans"]), cut=True)(request),
                reply(dialect, " ")(request),
            ]
        )

    return answer


async def one_run(agent, job, rng):
    events, leave_at = EventRecorder(), rng.randrange(60)
    try:
        if rng.random() < 0.3:
            result = await asyncio.wait_for(agent.run(f"JOB-{job}"), rng.choice([1, 999, 999]))
        else:
            async with agent.stream(f"JOB-{job}") as run:
                async for event in run:
                    events(event)
                    if len(events.events) == leave_at:
                        return "left"
                result = await run.result()
            assert events.text.strip() == result.text
    except (ModelError, TimeoutError) as failure:
        return type(failure).__name__
    assert_valid((await result.conversation.transcript()).messages)
    assert result.stop_cause is not StopCause.COMPLETED or result.output == f"The answer to {job}."
    return result.stop_cause.name


@pytest.mark.parametrize("seed", [0])
async def test_no_wrong_answer_passes_and_nothing_piles_up(seed, caplog):
    caplog.set_level(logging.ERROR, "agentrt")  # Or pytest itself would keep every warning.
    rng, seen, outcomes, sizes = random.Random(seed), Counter(), Counter(), []
    threads = threading.active_count()
    servers = [await Server(host(dialect, rng, seen)).__aenter__() for dialect in DIALECTS]
    try:
        models = [
            d("m", base_url=s.url, first_token_timeout_s=20, idle_timeout_s=20)
            for d, s in zip(DIALECTS, servers, strict=True)
        ]
        agents = [
            Agent(m, tools=[look], policy=RunPolicy(fallback=FallbackPolicy([models[n - 1]])))
            for n, m in enumerate(models)
        ]
        for server in servers:
            server.requests = deque(maxlen=0)

        async def work(jobs):
            for job in jobs:
                outcome = await one_run(rng.choice(agents), job, rng)
                outcomes[outcome] += 1

        for round_number in range(ROUNDS):
            jobs = iter(range(round_number * RUNS // ROUNDS, (round_number + 1) * RUNS // ROUNDS))
            await asyncio.gather(*(work(jobs) for _ in range(AT_ONCE)))
            for agent in agents:
                await agent.aclose()
            await asyncio.sleep(60)
            gc.collect()
            sizes.append(sys.getallocatedblocks())
            assert len(asyncio.all_tasks()) == 1 and not any(server.open for server in servers)
    finally:
        for server in servers:
            await server.__aexit__()
    print(dict(outcomes), dict(seen), "allocated blocks:", sizes)
    assert outcomes.total() == RUNS and outcomes["COMPLETED"] > 0.6 * RUNS and outcomes["left"] > 0.05 * RUNS
    assert sizes[-1] - sizes[1] < 5000 and threading.active_count() <= threads + 64
