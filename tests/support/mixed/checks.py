"""What must hold once an `App` has played its case."""

from collections import Counter

from agentrt import Response, ToolResult, UserMessage, events
from agentrt.entries import Spend
from tests.support.mixed.app import LOG, number_of
from tests.support.runs import continued

_PAYLOADS = ("JOB-", "STEP-", "stamped", "booked", "vegan", "on page", "disk 7", "for 30 days")


async def entries_of(app):
    return [entry for conversation in app.conversations for entry in await conversation.transcript()]


async def check(app):
    """Gives the numbers of the messages that have their answer."""
    entries = await entries_of(app)
    assert sorted(number_of(entry) for entry in entries if isinstance(entry, UserMessage)) == list(app.case.messages)
    replies = [entry for entry in entries if isinstance(entry, Response)]
    answered = [message for message in app.case.messages if any(f"STEP-{message}-99" in each.text for each in replies)]
    results = [entry for entry in entries if isinstance(entry, ToolResult)]
    assert all(result.text == LOG for result in results if result.name == "read_log" and result.outcome == "ok")
    _check_effects(app, answered, interrupted={result.name for result in results if result.outcome == "unknown"})
    assert_no_payload("".join(map(events.to_json, app.subscriber.events)))
    assert not app.subscriber.of(events.RequestAdapted)
    if "memory" in app.case.features:
        assert len(await app.store.memory().notes(user=app.name)) <= 1
    for conversation in app.conversations:
        await continued(await conversation.fork())
    return answered


def _check_effects(app, answered, interrupted):
    """Guarantees 6 and 7: only the calls that may run have run, with their values, and none of them twice."""
    lines = Counter(app.effects.read_text().splitlines() if app.effects.exists() else ())
    effects = [line.split("\t")[0] for line in lines]
    assert len(set(effects)) == len(effects)  # A call that ran again had the same key.
    assert all(times == 1 for line, times in lines.items() if not line.startswith("stamp"))
    allowed = set()
    for message, turns in enumerate(app.case.turns):
        wanted = {call.effect for calls in turns for call in calls if call.effect}
        allowed |= wanted
        if message in answered:
            assert {effect.split()[0] for effect in wanted.difference(effects)} <= interrupted
    assert allowed.issuperset(effects)


async def attempts_charged(app):
    return sum(isinstance(entry, Spend) for entry in await entries_of(app))


def assert_no_payload(text):
    """Guarantee 5."""
    assert not [payload for payload in _PAYLOADS if payload in text]
