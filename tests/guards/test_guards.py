import asyncio
import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from agentrt import Agent, ConfigError, Conversation, ModelError, Note, StopCause, ToolError, Usage, tool
from agentrt.events import StepReviewed
from agentrt.testing import Reply, ScriptedModel, call
from tests.support.runs import assert_valid, read


async def look(key: str = "SECRET", again: int = 0) -> str:
    if key.startswith("bad"):
        raise ToolError("SECRET")
    return f"SECRET {key}"


async def shell(command: str) -> str:
    return "SECRET"


TOOLS = [look, shell, tool(look, name="other"), tool(look, name="check", verifies=True)]


def at(key, name="look"):
    return call(name, key=str(key))


async def notes(conversation):
    """Each note, with the number of turns before it."""
    turns, found = 0, []
    for entry in await conversation.transcript():
        turns += getattr(entry, "role", "") == "assistant"
        if isinstance(entry, Note):
            found.append((turns, entry.text))
    return found


async def run(turns, side=lambda _: "Summary.", tools=TOOLS, **config):
    steps = iter([*turns, "Done."])
    model = ScriptedModel(
        lambda r: side(r) if r.purpose != "turn" else "So far." if r.tool_choice == "none" else next(steps)
    )
    events, result = await read(Agent(model, tools=tools, config=config).stream("go"))
    assert_valid(model.requests[-1].messages)
    return model, events, result


@pytest.mark.parametrize(
    ("keys", "turns"),
    [
        ("aa", []),
        ("aaaaaaa", [3, 6]),
        ("a123a456a", [9]),
        ("aa1234aa", []),
        ("aaaaaabbbbbb", [3, 6, 9]),
    ],
)
async def test_boredom_counts_turns_with_the_same_outcome(keys, turns):
    model, _, result = await run([at(key) for key in keys])
    found = await notes(result.conversation)
    assert [turn for turn, _ in found] == turns and result.stop_cause is StopCause.COMPLETED
    assert all("look" in text and "SECRET" not in text for _, text in found) and len(model.requests) == len(keys) + 1
    assert all(word in text for word, (_, text) in zip(("another approach", "Delegate"), found, strict=False))


async def test_boredom_counts_one_error_whatever_the_arguments_once_a_turn_and_can_be_off():
    turns = [[at(f"bad{n}"), at(f"bad{n}x"), at("a", "other")] for n in range(3)]
    assert [turn for turn, _ in await notes((await run(turns))[2].conversation)] == [3]
    assert await notes((await run(turns, boredom=False))[2].conversation) == []


def poller():
    ticks = iter(range(99))
    return tool(lambda: next(ticks), name="poll")


FULL = Reply(calls=[at("x")], usage=Usage(999))
COMPACTING = {"compact_at_tokens": 500, "compact_keep_recent": 1, "boredom": False}


@pytest.mark.parametrize(
    ("turns", "config", "cause"),
    [
        ([at("a"), at("a")], {}, "COMPLETED"),
        ([at("a"), FULL, at("a"), at("b")], {}, "COMPLETED"),
        ([at("a"), FULL, at("a"), at("b"), at("a")], {}, "LOOP"),
        ([at("a"), FULL, call("look", key="a", again=1), call("look", again=1, key="a")], {}, "LOOP"),
        ([at("a"), FULL, at("a"), at("a")], {"loop_guard": False}, "COMPLETED"),
        ([at("a"), FULL, [at("a"), at("a")]], {}, "COMPLETED"),
        ([at("a"), FULL, call("poll"), call("poll")], {}, "COMPLETED"),
        ([at("a"), FULL, [at(n) for n in range(11)], at(0)], {}, "LOOP"),
        ([at("a"), FULL, [at(n) for n in range(12)], at(0)], {}, "COMPLETED"),
    ],
)
async def test_the_loop_guard_watches_the_first_calls_after_a_compaction(turns, config, cause):
    _, _, result = await run(turns, tools=[look, poller()], **COMPACTING, **config)
    assert (result.stop_cause.name, result.output) == (cause, "So far." if cause == "LOOP" else "Done.")


def planned(*steps):
    """The turns of a plan whose steps are (title, calls)."""

    def update(current):
        status = {-1: "completed", 0: "in_progress", 1: "pending"}
        return call(
            "plan",
            steps=[{"title": t, "status": status[(n > current) - (n < current)]} for n, (t, _) in enumerate(steps)],
        )

    return [*([update(n), *calls] for n, (_, calls) in enumerate(steps)), update(len(steps))]


def calls(n):
    return [at(i) for i in range(n)]


@pytest.mark.parametrize(
    ("steps", "reviewed"),
    [
        ([("A", calls(2)), ("B", calls(2)), ("C", calls(6))], ["3"]),
        ([("A", calls(2)), ("B", calls(3)), ("C", calls(7))], []),
        ([("A", calls(1)), ("B", calls(1)), ("C", calls(5))], []),
        ([("A", calls(1)), ("C", calls(9))], []),
        ([("Verify the totals", calls(1))], ["1"]),
        ([("Get the latest contest", calls(1))], []),
        ([("Verify the totals", [at("a", "check")])], []),
        ([("Verify the totals", [call("check", wrong=1)])], ["1"]),
        ([("Test it", [call("shell", command="cd app && CI=1 uv run python -m pytest -q")])], []),
        ([("Test it", [call("shell", command="npm run test")])], []),
        ([("Test it", [call("shell", command="cat pytest.ini"), at("pytest")])], ["1"]),
        ([(f"Confirm {n}", []) for n in range(7)], ["1", "2", "3", "4", "5"]),
    ],
)
async def test_only_an_ambiguous_step_is_reviewed(steps, reviewed):
    _, events, _ = await run(planned(*steps), side=lambda _: "accept", step_escalation=True)
    assert [event.step_id for event in events.of(StepReviewed)] == reviewed


@pytest.mark.parametrize(
    ("verdict", "noted"),
    [("revise_plan. Also, EVIL.", True), ("accept", False), ("EVIL", False), (ModelError("no"), False)],
)
async def test_the_reviewer_is_quarantined(verdict, noted):
    model, _, result = await run(
        planned(("Ensure it", [at("SECRET"), at("bad")])), side=lambda _: verdict, step_escalation=True
    )
    [review] = [request for request in model.requests if request.purpose == "step_review"]
    assert review.tools == () and len(review.messages) == 1 and "SECRET" not in review.messages[0].text
    assert "look: ok\nlook: error" in review.messages[0].text and "Ensure it" in review.messages[0].text
    assert bool(await notes(result.conversation)) == noted and "EVIL" not in result.conversation.to_json()


async def test_one_review_a_turn_and_none_by_default():
    done = call("plan", steps=[{"title": f"Test {n}", "status": "completed"} for n in range(3)])
    model, _, _ = await run([done, at("a")], step_escalation=True)
    assert [request.purpose for request in model.requests] == ["turn", "step_review"] * 2 + ["turn"]
    model, _, _ = await run([done])
    assert len(model.requests) == 2 and "plan" not in [spec.name for spec in model.requests[0].tools]


async def test_a_steps_id_is_stable():
    def update(*steps):
        return call("plan", steps=[{"status": "pending", **step} for step in steps])

    turns = [
        update({"title": "A"}, {"title": "B"}),
        update({"title": "C"}, {"title": "B"}, {"title": "A, renamed", "id": 1}),
    ]
    model, _, _ = await run(turns, step_escalation=True)
    assert model.requests[-1].messages[-1].text == "3. [pending] C\n2. [pending] B\n1. [pending] A, renamed"


async def test_the_date_follows_the_stable_prefix_and_a_new_date_is_a_note():
    start, loop = datetime(2030, 6, 30, 18, 0, tzinfo=UTC), asyncio.get_running_loop()
    model = ScriptedModel([Reply(calls=[at(n)], delay_s=1000) for n in range(3)] + [ModelError("down"), "x"])
    config = {"system_prompt": "S", "timezone": "Asia/Kolkata"}
    agent = Agent(model, tools=TOOLS, config=config, clock=lambda: start + timedelta(seconds=loop.time()))
    with pytest.raises(ModelError) as caught:
        await agent.run("go")
    result = await agent.resume(Conversation.from_json(caught.value.partial.conversation.to_json()))
    assert {(r.system, r.stable_system) for r in model.requests} == {
        ("S\n\nToday is Sunday, 2030-06-30 (Asia/Kolkata, UTC+05:30).", 1)
    }
    assert await notes(result.conversation) == [
        (2, "The date has changed. Today is Monday, 2030-07-01 (Asia/Kolkata, UTC+05:30).")
    ]


async def test_the_clock_can_be_left_out_and_must_be_aware():
    model = ScriptedModel(["x", "x"])
    await Agent(model, clock=None).run("go")
    await Agent(model).run("go", config={"timezone": "Pacific/Kiritimati"})
    assert model.requests[0].system is None and "UTC+14:00" in model.requests[1].system
    with pytest.raises(ConfigError, match="time zone"):
        await Agent(model, clock=datetime.now).run("go")


@pytest.mark.parametrize("seed", range(25))
async def test_a_run_resumed_from_json_at_any_point_makes_the_same_guard_decisions(seed):
    def step(request):
        if request.purpose != "turn":
            return "revise_plan"
        turn = int(next((m.text for m in reversed(request.messages) if m.role == "assistant"), 0)) + 1
        rng = random.Random(f"{seed} {turn}")
        steps = [{"title": f"Test {n}", "status": rng.choice(["in_progress", "completed"])} for n in range(3)]
        made = [rng.choice([at("a"), at("bad"), at(turn), at(-turn), call("plan", steps=steps)]) for _ in range(2)]
        return Reply(
            str(turn), made if request.tool_choice != "none" else [], usage=Usage(rng.choice([10] * 9 + [999]))
        )

    config = {"step_escalation": True, "max_turns": 12, "compact_at_tokens": 500, "compact_keep_recent": 1}
    tools = [tool(look, idempotent=True)]
    agent = Agent(ScriptedModel(step), tools=tools, config=config, clock=None)
    whole = await agent.run("go")
    document = json.loads(whole.conversation.to_json())
    entries = document["entries"]
    for end in range(2, len(entries)):
        if entries[end - 1]["type"] in ("record", "wrap_up") and entries[end]["type"] == "note":
            continue  # These are appended together.
        resumed = await agent.resume(Conversation.from_json(json.dumps({**document, "entries": entries[:end]})))
        assert (resumed.stop_cause, await notes(resumed.conversation)) == (
            whole.stop_cause,
            await notes(whole.conversation),
        )


async def test_starting_over_after_every_compaction_is_a_loop():
    big = tool(lambda: "x" * 9000, name="big")
    model = ScriptedModel(
        lambda r: (
            Reply(calls=[call("big")], usage=Usage(1200 * len(r.messages) // 2 + 9))
            if r.tools and r.tool_choice != "none"
            else "NONE"
        ),
        context_window=4096,
    )
    result = await Agent(model, tools=[big]).run("go")
    assert result.stop_cause is StopCause.LOOP and len(model.requests) < 30
