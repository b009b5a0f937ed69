import asyncio
import signal
import subprocess
import sys

import pytest
from attrs import evolve

from agentrt import events
from tests.cli.driving import MODEL, ROOT, SHOP, cli, on_terminal
from tests.support.server import Server, delta, error, sse, streamed, whole, wire_call

pytestmark = pytest.mark.real_time

HOSTILE = "a\x1b[2Jb\x9b1m\r\x07\u202e [red]c[/red] [/x] :smile:"
ESCAPED = r"a\x1b[2Jb\x9b1m\r\x07\u202e [red]c[/red] [/x] :smile:"
REFUND = whole(calls=[wire_call("refund", '{"order": "7\\u200b"}')], finish="tool_calls")
STORED = ("--tools", "shop", "--store", "a.db", "--conversation", "c")


async def test_a_pipe_gets_only_the_answer():
    looks = whole("Let me look.", [wire_call("status", '{"order": "7"}')], "tool_calls")
    async with Server(looks, sse(delta("Wrong"), drop=True), streamed("Right ", HOSTILE)) as server:
        code, out, err = await cli("run", "agent.toml", "-", "--tools", "shop.py", server=server, stdin=b"Where?")
    assert (code, out) == (0, f"Right {ESCAPED}\n")
    for part in ("Let me look.", '> status {"order": "7"}', "[/bold]", r"printed \x1b", "from a child", "trying again"):
        assert part in err
    assert "Wrong" not in err
    assert "\x1b" not in err
    assert server.bodies[0]["messages"][-1]["content"] == "Where?"
    assert [tool["function"]["name"] for tool in server.bodies[0]["tools"]] == ["status", "refund"]


async def test_a_terminal_ends_with_the_right_text_when_more_than_a_screen_is_withdrawn():
    wrong = [item for n in range(30) for item in (delta(f"wrong {n}\n"), 0.01)]
    right = [f"right {n}" for n in range(30)]
    replies = sse(*wrong, 0.3, drop=True), streamed(HOSTILE, 0.2, "\n" + "\n".join(right), 0.2)
    async with Server(*replies) as server, on_terminal("run", *MODEL, "Hi", server=server) as terminal:
        assert await terminal.ended() == 0
    assert b"wrong 29" in terminal.raw
    retry, *answer, totals = terminal.text().splitlines()
    assert "trying again" in retry
    assert answer == [ESCAPED, *right]
    assert totals.startswith("COMPLETED")


async def test_json_is_one_event_a_line_with_the_exact_text():
    async with Server(streamed(HOSTILE)) as server:
        code, out, _ = await cli("run", *MODEL, "--json", "Hi", server=server)
    seen = [events.from_json(line) for line in out.splitlines()]
    assert (code, type(seen[0]), type(seen[-1])) == (0, events.RunStarted, events.RunCompleted)
    assert [event.text for event in seen if isinstance(event, events.TextDelta)] == [HOSTILE]
    assert out.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("reply", "expected", "said"),
    [(streamed("Half", finish="length"), 3, "Half\nTRUNCATED"), (error(401, "bad \x1b[2J key"), 1, r"bad")],
)
async def test_no_whole_answer_leaves_standard_output_empty(reply, expected, said):
    async with Server(reply) as server:
        code, out, err = await cli("run", *MODEL, "Hi", server=server)
    assert (code, out) == (expected, "")
    assert said in err
    assert "\x1b" not in err


async def test_an_approval_waits_for_a_terminal(folder):
    async with Server(REFUND, whole("Refunded.")) as server:
        code, out, _ = await cli("run", *MODEL, *STORED, "Refund", server=server, stdin=b"y\n")
        assert (code, out, (folder / "refunded").exists()) == (4, "", False)
        async with on_terminal("run", *MODEL, *STORED, "--resume", server=server) as terminal:
            await terminal.shows("[y/N]")
            terminal.type("y\n")
            assert await terminal.ended() == 0
    assert 'refund {"order": "7\\u200b"}\nRun refund? [y/N] y\n' in terminal.text()
    assert (folder / "refunded").exists()


@pytest.mark.parametrize("key", ["\n", "\x04", signal.SIGINT])
async def test_only_a_yes_after_the_question_approves(folder, key):
    async with (
        Server(REFUND, whole("Denied.")) as server,
        on_terminal("run", *MODEL, *STORED, "Refund", server=server) as terminal,
    ):
        terminal.type("y\n")
        await terminal.shows("[y/N]")
        (terminal.type if isinstance(key, str) else terminal.process.send_signal)(key)
        assert await terminal.ended() == (0 if isinstance(key, str) else 130)
    assert not (folder / "refunded").exists()
    assert "Traceback" not in terminal.text()


async def test_a_sub_agents_calls_are_shown_and_approved_and_its_text_is_not_the_answer(folder):
    (folder / "team.py").write_text("""
import shop
from agentrt import Agent
helper = Agent("llamacpp:m", tools=[shop.guarded], name="helper").as_tool(description="Helps.")
""")
    replies = whole(calls=[wire_call("helper", '{"task": "Refund"}')]), REFUND, streamed("Inner."), streamed("Outer.")
    async with Server(*replies) as server, on_terminal("run", *MODEL, "--tools=team", "Go", server=server) as terminal:
        await terminal.shows("Run refund? [y/N]")
        terminal.type("yes\n")
        assert await terminal.ended() == 0
    assert "\n  < refund ok" in terminal.text()
    assert terminal.text().splitlines()[-2] == "Outer."


async def test_a_terminated_run_can_be_resumed_at_once():
    async with Server(streamed("Slow", 60), whole("Whole.")) as server:
        async with on_terminal("run", *MODEL, *STORED, "Hi", server=server) as terminal:
            await terminal.shows("Slow")
            terminal.process.terminate()
            assert await terminal.ended() == 130
        assert terminal.text() == "agentrt: interrupted"
        assert (await cli("run", *MODEL, *STORED, "--resume", server=server))[:2] == (0, "Whole.\n")


async def test_resuming_a_finished_run_prints_its_answer_and_asks_nothing():
    async with Server(streamed("Done.")) as server:
        first = await cli("run", *MODEL, *STORED, "--json", "Hi", server=server)
        again = await cli("run", *MODEL, *STORED, "--resume", server=server)
        as_json = await cli("run", *MODEL, *STORED, "--resume", "--json", server=server)
    assert (again.code, again.out) == (0, "Done.\n")
    assert "already ended" in again.err
    assert len(server.requests) == 1
    assert as_json.code == 0
    original = events.from_json(first.out.splitlines()[-1])
    repeated = events.from_json(as_json.out)
    assert repeated == evolve(original, text="Done.", time=repeated.time)


async def test_an_interrupted_run_says_how_to_go_on(folder):
    (folder / "halt.py").write_text("""
import asyncio

async def halt() -> str:
    for task in asyncio.all_tasks():  # As an event loop does when it shuts down.
        if task.get_name().startswith("agentrt run"):
            task.cancel()
    await asyncio.sleep(60)
""")
    command = ("run", *MODEL, *STORED, "--tools", "halt")
    async with Server(whole(calls=[wire_call("halt")], finish="tool_calls"), whole("Whole.")) as server:
        code, out, err = await cli(*command, "Hi", server=server)
        assert (code, out) == (130, ""), err
        assert "INTERRUPTED" in err
        assert "--resume" in err
        assert (await cli(*command, "--resume", server=server))[:2] == (0, "Whole.\n")


async def test_a_call_whose_tool_has_changed_is_asked_about_until_it_is_denied(folder):
    async with Server(REFUND, whole("Denied.")) as server:
        assert (await cli("run", *MODEL, *STORED, "Refund", server=server)).code == 4
        (folder / "shop.py").write_text(SHOP.replace("refund(order: str)", "refund(order: str, cents: int = 0)"))
        async with on_terminal("run", *MODEL, *STORED, "--resume", server=server) as terminal:
            await terminal.shows("[y/N]")
            terminal.raw = b""
            terminal.type("y\n")
            await terminal.shows("can only be denied")
            await terminal.shows("[y/N]")
            terminal.type("n\n")
            assert await terminal.ended() == 0
    assert "Denied." in terminal.text()
    assert not (folder / "refunded").exists()


async def test_a_call_whose_tool_is_missing_waits_until_a_new_prompt_drops_it(folder):
    without_tools = ("run", *MODEL, "--store", "a.db", "--conversation", "c")
    async with Server(REFUND, whole("Dropped.")) as server:
        assert (await cli("run", *MODEL, *STORED, "Refund", server=server)).code == 4
        code, _, err = await cli(*without_tools, "--resume", server=server)
        assert (code, err.count("\n")) == (2, 1)
        assert "no tool refund" in err
        assert "send a new prompt" in err
        assert (await cli(*without_tools, "Never mind", server=server))[:2] == (0, "Dropped.\n")
    assert not (folder / "refunded").exists()


async def test_resuming_creates_no_store(folder):
    code, _, err = await cli("run", *MODEL, *STORED, "--resume")
    assert code == 2
    assert "no such file" in err
    assert not (folder / "a.db").exists()


async def test_a_mistake_is_one_line(folder):
    (folder / "broken.py").write_text("\n1 / 0\n")
    (folder / "typo.toml").write_text('modle = "llamacpp:m"')
    mistakes = {
        ("agent.toml",): "the prompt is missing",
        ("Hi",): "--model",
        ("agent.toml", "two", "words"): "in quotes",
        ("--modle", "x", "Hi"): "--model",
        ("nothing.toml", "Hi"): "nothing.toml",
        ("typo.toml", "Hi"): "did you mean 'model'",
        ("agent.toml", "Hi", "--tools", "broken"): "broken.py, line 2",
        ("agent.toml", "Hi", "--conversation", "c"): "needs --store",
        ("agent.toml", "Hi", "--store", "mysql://u:secret@h/d"): "DB must be",
    }
    async with Server(whole("Never asked.")) as server:
        ended = await asyncio.gather(*(cli("run", *arguments, server=server) for arguments in mistakes))
    for (code, out, err), said in zip(ended, mistakes.values(), strict=True):
        assert (code, out, err.count("\n")) == (2, "", 1), err
        assert said in err
        assert "secret" not in err


def test_without_the_extra_it_says_what_to_install():
    script = """
import sys, agentrt
assert not {"click", "rich", "agentrt.cli"} & sys.modules.keys()
sys.modules["rich"] = None
from agentrt.cli import main
main()
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert "agentrt[cli]" in ended.stderr
