"""`agentrt map` in a process of its own, against a host on loopback."""

# ruff: noqa: ASYNC240

import asyncio
import json
import signal
from collections import Counter
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.cli.driving import bounded, cli, on_terminal, start
from tests.support.server import Server, delta, error, streamed, wire_call

pytestmark = pytest.mark.real_time

INPUT = Path("in.csv")
OUTPUT = Path("out.jsonl")
AGENT = Path("agent.toml")
MAP = ("map", "agent.toml", "in.csv", "-p", "{text}", "-o", "out.jsonl", "--key", "id")
PRICED = '[model]\nname = "llamacpp:m"\nprices = { input = 0, output = 1000 }\n[config]\nmax_tokens = 10\n'


def write_input(count):
    INPUT.write_text("id,text\n" + "".join(f"k{number},{number}\n" for number in range(count)))


def prompt_of(request):
    (prompt,) = [message["content"] for message in request.json["messages"] if message["role"] == "user"]
    return prompt


def echo(request):
    return streamed(f"re {prompt_of(request)}")


def written():
    return [json.loads(line) for line in OUTPUT.read_text().splitlines()]


def assert_all_answered(count):
    assert [(line["key"], line["output"]) for line in written()] == [(f"k{n}", f"re {n}") for n in range(count)]


class Stalling:
    """A host that answers the first `count` items, and keeps the rest waiting until it is released."""

    def __init__(self, count):
        self.count = count
        self.released = asyncio.Event()

    async def __call__(self, request):
        if int(prompt_of(request)) >= self.count:
            await self.released.wait()
        return echo(request)

    async def has_stalled(self):
        while not OUTPUT.exists() or len(written()) < self.count:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_the_same_command_goes_on_after_a_signal(number):
    write_input(20)
    host = Stalling(7)
    async with Server(host) as server:
        process = await start(MAP, server, stderr=PIPE)
        async with bounded(process):
            await host.has_stalled()
            process.send_signal(number)
            _, said = await process.communicate()
        assert process.returncode == 130
        assert b"13 left. To go on, run the same command." in said
        assert_all_answered(7)
        host.released.set()
        code, out, err = await cli(*MAP, server=server)
    assert (code, out) == (0, "")
    assert err.startswith("20 items, 7 answered earlier\n20/20 done, 0 failed, no price")
    assert_all_answered(20)
    sent = Counter(map(prompt_of, server.requests))
    assert [sent[str(n)] for n in range(7)] == [1] * 7


async def test_a_second_command_is_kept_out_until_the_first_is_killed_and_a_torn_line_is_mended():
    write_input(20)
    host = Stalling(7)
    async with Server(host) as server:
        process = await start(MAP, server, stderr=PIPE)
        async with bounded(process):
            await host.has_stalled()
            code, _, err = await cli(*MAP, server=server)
            assert code == 2
            assert "another agentrt map is using" in err
            process.kill()
            await process.communicate()
        OUTPUT.write_bytes(OUTPUT.read_bytes()[:-9])
        host.released.set()
        assert (await cli(*MAP, server=server)).code == 0
    assert_all_answered(20)
    sent = Counter(map(prompt_of, server.requests))
    assert [sent[str(n)] for n in range(7)] == [1] * 7


async def test_failures_are_listed_within_bounds_and_tried_again():
    def flaky(request):
        return error(400, "no \x1b[2J") if int(prompt_of(request)) % 2 else echo(request)

    write_input(26)
    async with Server(flaky) as server:
        code, _, err = await cli(*MAP, server=server)
    assert code == 3
    assert err.count("failed k") == 10
    assert "and 3 more" in err
    assert "13/26 done, 13 failed" in err
    assert "\x1b" not in err
    assert ["error" in line for line in written()] == [False, True] * 13
    async with Server(echo) as server:
        assert (await cli(*MAP, server=server)).code == 0
    assert len(server.requests) == 13
    assert_all_answered(26)


async def test_a_cut_answer_is_asked_for_again_only_on_request():
    write_input(1)
    async with Server(streamed("re", finish="length"), echo) as server:
        for _ in range(2):
            code, _, err = await cli(*MAP, server=server)
            assert (code, len(server.requests)) == (3, 1)
            assert "TRUNCATED" in err
            assert "--redo-unanswered" in err
        assert (await cli(*MAP, "--redo-unanswered", server=server)).code == 0
    assert_all_answered(1)


async def test_a_bad_key_stops_the_job():
    write_input(100)
    async with Server(error(401, "bad key")) as server:
        code, _, err = await cli(*MAP, server=server)
    assert code == 1
    assert "bad key" in err.splitlines()[-1]
    assert "The error below stopped the job" in err
    assert len(server.requests) < 20


async def test_an_item_that_waits_for_approval_is_answered_once_that_is_decided(folder):
    write_input(1)
    (folder / "guarded.py").write_text("from shop import guarded\n")
    job = (*MAP, "--tools", "guarded")
    calling = streamed(delta(tool_calls=[{"index": 0, **wire_call("refund", '{"order": "7"}')}]), finish="tool_calls")
    async with Server(calling, streamed("re 0")) as server:
        code, _, err = await cli(*job, server=server)
        assert code == 3
        assert "agentrt run --resume" in err
        assert "--redo-unanswered" not in err
        stored = ("--store", "out.jsonl.agentrt/store.db", "--conversation", written()[0]["error"].split()[-1])
        async with on_terminal(
            "run", "agent.toml", "--tools", "guarded", *stored, "--resume", server=server
        ) as terminal:
            await terminal.shows("[y/N]")
            terminal.type("y\n")
            assert await terminal.ended() == 0
        assert (await cli(*job, server=server)).code == 0
    assert_all_answered(1)


async def test_the_cap_holds_across_commands_and_can_be_raised():
    write_input(20)
    AGENT.write_text(PRICED)
    async with Server(echo) as server:
        for _ in range(2):
            code, _, err = await cli(*MAP, "--max-cost", "0.05", server=server)
            assert code == 3
            assert 0 < len(server.requests) <= 10
            assert f"The cap left {20 - len(written())} undone" in err
        code, _, err = await cli(*MAP, "--max-cost", "1", server=server)
    assert (code, len(server.requests)) == (0, 20)
    assert "20/20 done, 0 failed, $0.1000" in err
    assert_all_answered(20)
    assert {line["cost_usd"] for line in written()} == {0.005}


async def test_a_schema_gives_json_values(folder):
    write_input(1)
    (folder / "s.json").write_text('{"type": "object", "required": ["stars"]}')
    async with Server(streamed("{}"), streamed('{"stars": 5}')) as server:
        assert (await cli(*MAP, "--schema", "s.json", server=server)).code == 0
    assert written() == [{"key": "k0", "output": {"stars": 5}}]


async def test_answers_are_dropped_only_with_replace():
    write_input(3)
    async with Server(echo) as server:
        await cli(*MAP, server=server)
        code, _, err = await cli(*MAP, "-p", "Say {text}", "--model", "llamacpp:other", server=server)
        assert code == 2
        assert "out.jsonl has answers from another template and model" in err
        INPUT.write_text("id,text\nk0,0\nk1,changed\nk3,3\n")
        code, _, err = await cli(*MAP, server=server)
        assert code == 2
        assert "the item with the key 'k1' has changed" in err
        assert_all_answered(3)
        assert (await cli(*MAP, "--replace", server=server)).code == 0
    assert [line["output"] for line in written()] == ["re 0", "re changed", "re 3"]
    assert len(server.requests) == 5


async def test_what_the_command_did_not_write_is_never_overwritten(folder):
    write_input(1)
    (folder / "link.csv").symlink_to("in.csv")
    async with Server(echo) as server:
        await cli(*MAP, server=server)
        OUTPUT.write_text('{"key": "k0", "output": "corrected"}\n')
        for name, said in [("link.csv", "that is the input"), ("shop.py", "exists"), ("out.jsonl", "did not write")]:
            before = (folder / name).read_bytes()
            code, _, err = await cli(*MAP, "--replace", "-o", name, server=server)
            assert (code, (folder / name).read_bytes()) == (2, before)
            assert said in err
        OUTPUT.unlink()
        assert (await cli(*MAP, server=server)).code == 0
    assert_all_answered(1)
    assert len(server.requests) == 1


async def test_a_terminal_gets_a_bar_that_is_erased_at_the_end():
    write_input(4)
    AGENT.write_text(PRICED)
    host = Stalling(2)
    async with Server(host) as server:
        async with on_terminal(*MAP, server=server) as terminal:
            await terminal.shows("2/4 done, 0 failed, $0.0100, 0:00:")
            terminal.process.send_signal(signal.SIGINT)
            assert await terminal.ended() == 130
        async with on_terminal(*MAP, server=server) as terminal:
            await terminal.shows("2/4 done")
            assert "━" in terminal.text()
            assert "left" not in terminal.text()  # Earlier answers say nothing of the speed.
            host.released.set()
            assert await terminal.ended() == 0
    first, last = terminal.text().splitlines()
    assert first == "4 items, 2 answered earlier"
    assert last.startswith("4/4 done, 0 failed, $0.0200")
