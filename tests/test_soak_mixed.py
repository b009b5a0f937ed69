"""Conversations that mix the features at random, many at once, under faults and with readers that leave.

`AGENTRT_MIXED_SEEDS=0:2000` makes it the long soak, and `17:18` repeats the conversation of one seed.
"""

import asyncio
import gc
import logging
import os
from collections import Counter

import pytest

from agentrt import Agent, Conversation, RunContext
from agentrt.events import FallbackUsed
from tests.support.databases import store_at
from tests.support.mixed import checks
from tests.support.mixed.app import App
from tests.support.mixed.case import draw
from tests.support.mixed.host import Hosts

pytestmark = pytest.mark.real_time

SEEDS = range(*map(int, os.environ.get("AGENTRT_MIXED_SEEDS", "0:64").split(":")))
AT_ONCE = 8
EVENTS = ("HandedOff", "HistoryCompacted", "ResultShortened", "ApprovalRequested", "HostedToolUsed", "FallbackUsed")


async def one_case(case, store, folder):
    """Gives the counts of what happened."""
    async with asyncio.timeout(120), Hosts(case, fault_chance=0.15) as hosts:
        app = App(case, hosts.ports, store, f"c{case.seed}", folder / f"effects-{case.seed}", leave_chance=0.3)
        await app.play()
        answered = await checks.check(app)
        assert hosts.counts["requests"] <= await checks.attempts_charged(app)  # Guarantee 3.
    counts = Counter(name for name in app.subscriber.names if name in (*EVENTS, "RunStarted"))
    counts["hedges"] = sum(event.hedged for event in app.subscriber.of(FallbackUsed))
    return counts + hosts.counts + Counter(messages=len(case.messages), answers=len(answered))


def alive():
    gc.collect()
    return Counter(
        type(each).__name__ for each in gc.get_objects() if issubclass(type(each), Agent | Conversation | RunContext)
    )


async def test_the_guarantees_hold_for_any_mix_of_features(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "agentrt")
    seeds = iter(SEEDS)
    counts = Counter()
    failures = []

    async def work():
        for seed in seeds:
            case = draw(seed)
            try:
                # A worker takes any conversation of its store, so each case has its own.
                async with store_at(str(tmp_path / f"{seed}.db")) as store:
                    counts.update(await one_case(case, store, tmp_path))
            except Exception as failure:
                failure.add_note(repr(case))
                failures.append(failure)
            checks.assert_no_payload(caplog.text)
            caplog.clear()

    before = alive()
    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    print(dict(counts))
    if failures:
        raise ExceptionGroup("some conversations broke a guarantee", failures)
    assert not alive() - before
    if len(SEEDS) >= 64:
        assert counts["answers"] > counts["messages"] / 2
        assert counts["prefixes compared"] > counts["requests"] / 2
        assert counts.keys() >= {
            *EVENTS,
            "summaries on the cached prompt",
            "summaries apart",
            "hosted searches",
            "hedges",
        }
