"""The quickstart and the recipes, followed as written: on the local model, or on strict hosts."""

import asyncio
import csv
import json
import re
import runpy
import signal
import sqlite3
import sys
from contextlib import closing, suppress

import httpx
import pytest

from agentrt.providers import OpenAIChat
from agentrt.testing import override
from tests.support.dialects import anthropic_stream
from tests.support.manual import PATIENCE_S, ROOT, Terminal, blocks, files, session
from tests.support.programs import require
from tests.support.server import as_json, error, sse
from tests.support.strict.serving import StrictServer

pytestmark = pytest.mark.real_time

QUICKSTART = ROOT / "docs/quickstart.md"
DESK = ROOT / "docs/recipes/support-desk.md"
RESEARCH = ROOT / "docs/recipes/research-agent.md"
BULK = ROOT / "docs/recipes/bulk-job.md"
REPLICAS = ROOT / "docs/recipes/replicas.md"


def claude(answer):
    return StrictServer("anthropic:claude-sonnet-5-5", answer)


def variables_for(host):
    """What sends a program's requests for this host to its stand-in."""
    name = host.host.upper()
    url = host.url.removesuffix("/v1") if host.host == "anthropic" else host.url
    return {f"{name}_API_KEY": "key", f"{name}_BASE_URL": url}


def calls(asked, *named_arguments):
    """A reply of calls, each a name and its arguments."""
    number = len(asked.seen.body)  # It grows with the conversation, so no id comes twice.
    return asked.reply(
        calls=[
            (asked.call_id(name, number + i), name, arguments) for i, (name, arguments) in enumerate(named_arguments)
        ]
    )


def newest(asked):
    """The request's last message, as JSON."""
    body = asked.request.body
    return json.dumps((body.get("messages") or body["input"])[-1])


def has_a_result(asked):
    return "tool_result" in newest(asked) or "function_call_output" in newest(asked)


def looks_the_order_up(asked):
    if asked.output_schema:
        return asked.reply('{"order_id": "1043", "topic": "refund"}')
    if has_a_result(asked) or not asked.tools:
        return asked.reply("It shipped on Monday.")
    return calls(asked, ("order_status", {"order_id": "1042"}))


def events_in(stream):
    return [json.loads(line.removeprefix("data:")) for line in stream.splitlines() if line.startswith("data:")]


def text_left_by(events):
    discarded = {event["attempt"] for event in events if event["type"] == "AttemptDiscarded"}
    deltas = [event for event in events if event["type"] == "TextDelta"]
    return "".join(delta["text"] for delta in deltas if delta["attempt"] not in discarded)


def shown_by(page):
    return [output for _, output in session(page)]


# The quickstart


async def test_the_quickstart_on_the_local_model(llama, tmp_path):
    require("curl")
    async with Terminal(QUICKSTART, tmp_path, MODEL="llamacpp:granite", LLAMACPP_BASE_URL=llama.base_url) as terminal:
        hello, _, _, ticket, stream, first_chat, second_chat, sse_text, filed, test = await terminal.follow_the_page()
    assert re.search(r"\nCOMPLETED \d+ \d+\n$", hello)
    assert re.fullmatch(r"Ticket\(order_id=.*, topic='(delivery|refund|other)'\)\n", ticket)
    assert stream.endswith("\nCOMPLETED\n")
    assert second_chat.startswith(first_chat + "user: When was it shipped?\nassistant: ")
    assert text_left_by(events_in(sse_text))
    assert events_in(sse_text)[-1]["stop_cause"] == "completed"
    assert json.loads(filed).keys() == {"order_id", "topic"}
    assert "1 passed" in test


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-5-5", "openai:gpt-6.1-sol"])
async def test_the_quickstarts_service_on_a_hosted_model(model, tmp_path):
    require("curl")
    assert f"MODEL={model} " in QUICKSTART.read_text()
    server, chat, ticket = (command for command, _ in session(QUICKSTART) if "8000" in command)
    async with (
        StrictServer(model, looks_the_order_up) as host,
        Terminal(QUICKSTART, tmp_path, MODEL=model, **variables_for(host)) as terminal,
    ):
        await terminal.serve(server)
        assert text_left_by(events_in(await terminal.run(chat))) == "It shipped on Monday."
        assert b"Order 1042: shipped on Monday." in host.requests[1].body
        assert json.loads(await terminal.run(ticket)) == {"order_id": "1043", "topic": "refund"}
        assert "detail" in json.loads(await terminal.run(chat.replace("Where is order 1042?", " ")))


async def test_the_quickstarts_test_needs_no_key(tmp_path):
    async with Terminal(QUICKSTART, tmp_path, MODEL="anthropic:claude-sonnet-5-5") as terminal:
        assert "1 passed" in await terminal.run("pytest -q")


async def test_make_model_prints_what_the_quickstart_needs(llama, tmp_path):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "local_model", cwd=ROOT / "docs/examples", stdout=pipe
    )
    try:
        await process.stdout.readuntil(b"export ")
        variables = dict(pair.split("=") for pair in (await process.stdout.readline()).decode().split())
        async with Terminal(QUICKSTART, tmp_path, **variables) as terminal:
            assert "COMPLETED" in await terminal.run("python hello.py")
    finally:
        process.send_signal(signal.SIGINT)
        await process.communicate()
    assert process.returncode == 0


# The support desk


def refunds_whatever_is_asked(asked):
    if "refund" not in asked.tools:
        return calls(asked, ("my_orders", {}), ("transfer_to_billing", {}))
    if outcome := re.search(r"Order \d+ is refunded\.|This customer has no order \d+\.|declined", newest(asked)):
        return asked.reply(outcome[0])
    order_id = "1043" if b"The teapot leaks" in asked.seen.body else "1042"
    return calls(asked, ("refund", {"order_id": order_id}))


def refunded_orders(folder):
    with closing(sqlite3.connect(folder / "orders.db")) as orders:
        return [order_id for (order_id,) in orders.execute("select id from orders where status = 'refunded'")]


async def test_the_support_desk(tmp_path):
    refunded = []
    async with claude(refunds_whatever_is_asked) as host, Terminal(DESK, tmp_path, **variables_for(host)) as terminal:
        for command, shown in session(DESK):
            assert await terminal.run(command) == shown
            refunded.append(len(refunded_orders(tmp_path)))
    assert refunded == [1, 1, 1, 2, 2]
    assert b"Assam" in host.requests[-1].body
    assert b"Iron teapot" not in host.requests[-1].body


async def test_a_refund_that_the_supervisor_declines_is_not_made(tmp_path):
    async with claude(refunds_whatever_is_asked) as host, Terminal(DESK, tmp_path, **variables_for(host)) as terminal:
        await terminal.run('python main.py say ann "The teapot leaks."')
        assert "declined" in await terminal.run("echo n | python main.py review sam")
    assert refunded_orders(tmp_path) == []


# The research agent

SOURCES = {
    "SQLite": ("SQLite allows one writer at a time.", "https://www.sqlite.org/wal.html"),
    "PostgreSQL": (
        "PostgreSQL locks only the rows that it changes.",
        "https://www.postgresql.org/docs/current/mvcc.html",
    ),
}


def searches(asked):
    [(text, url)] = [source for subject, source in SOURCES.items() if subject in newest(asked)]
    page = {"type": "web_search_result", "url": url, "title": "Docs", "encrypted_content": "x"}
    citation = {"type": "web_search_result_location", "url": url, "title": "Docs", "cited_text": text}
    content = [
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": text}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [page]},
        {"type": "text", "text": text, "citations": [citation]},
    ]
    if asked.request.body.get("stream"):
        return sse(*anthropic_stream([(block, []) for block in content], "end_turn"))
    return as_json({"content": content, "stop_reason": "end_turn", "usage": {"input_tokens": 10, "output_tokens": 5}})


def report(asked, *sources):
    findings = [{"claim": claim, "url": url} for claim, url in sources]
    summary = "SQLite has one writer at a time, and PostgreSQL has many."
    return asked.reply(json.dumps({"summary": summary, "findings": findings}))


def invents_a_source_at_first(asked):
    if has_a_result(asked):
        return report(asked, ("Both are fine.", "https://example.com/invented"))
    if "No look-up gave https://example.com/invented" in newest(asked):
        return report(asked, *SOURCES.values())
    return calls(asked, *(("look_up", {"question": f"{subject} concurrent writes"}) for subject in SOURCES))


def never_has_enough(asked):
    if not asked.tools:
        return report(asked, SOURCES["SQLite"])
    return calls(asked, ("look_up", {"question": f"SQLite {len(asked.seen.body)}"}))


async def research(lead, folder):
    """Both models are at one URL, and each is held to its own rules."""

    def either(seen):
        return (haiku if seen.json["model"] == haiku.name else sonnet).replies[0](seen)

    haiku = StrictServer("anthropic:claude-haiku-5-5", searches)
    sonnet = claude(lead)
    async with haiku, sonnet, claude(None) as host, Terminal(RESEARCH, folder, **variables_for(host)) as terminal:
        host.replies = [either]
        [output] = await terminal.follow_the_page()
    return output


async def test_the_research_agent_drops_an_invented_source(tmp_path):
    output = await research(invents_a_source_at_first, tmp_path)
    assert output.split("Cost: $")[0] == shown_by(RESEARCH)[0].split("Cost: $")[0]
    assert float(output.split("Cost: $")[1].strip(".\n")) >= 0.02  # The fee for two searches.


async def test_the_research_agent_reports_when_its_turns_run_out(tmp_path):
    output = await research(never_has_enough, tmp_path)
    assert "- SQLite allows one writer at a time." in output
    assert "The research was cut short by MAX_TURNS." in output


# The bulk job

LABELS = {"sencha": ("positive", "taste"), "parcel": ("negative", "delivery"), "expensive": ("negative", "price")}


def labels(asked):
    [(sentiment, topic)] = [label for word, label in LABELS.items() if word in newest(asked)]
    return asked.reply(json.dumps({"sentiment": sentiment, "topic": topic}))


@pytest.fixture
def reviews(tmp_path):
    (tmp_path / "reviews.csv").write_text(blocks(BULK, "csv")[0])


async def test_the_bulk_job_pays_once(reviews, tmp_path):
    async with (
        StrictServer("openai:gpt-6-luna", labels) as host,
        Terminal(BULK, tmp_path, **variables_for(host)) as terminal,
    ):
        outputs = await terminal.follow_the_page()
    for output, shown in zip(outputs, shown_by(BULK), strict=True):
        assert sorted(output.split("$")[0].splitlines()) == sorted(shown.split("$")[0].splitlines())
    assert len(host.requests) == 3


async def test_the_bulk_job_asks_again_only_for_a_row_that_failed(reviews, tmp_path):
    def fails_on_one(asked):
        return error(500, headers={"retry-after": "3600"}) if "parcel" in newest(asked) else labels(asked)

    command, _ = session(BULK)[0]
    async with (
        StrictServer("openai:gpt-6-luna", fails_on_one) as host,
        Terminal(BULK, tmp_path, **variables_for(host)) as terminal,
    ):
        assert (await terminal.run(command, status=1)).startswith("2 labelled (0 from the store), 1 failed")
        host.answer = labels
        assert (await terminal.run(command)).startswith("3 labelled (2 from the store), 0 failed")
    assert len(host.requests) == 4


def test_the_bulk_job_on_the_local_model(llama, reviews, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["label.py", "reviews.csv", "labels.csv"])
    (tmp_path / "label.py").write_text(files(BULK)["label.py"])
    with override(model=OpenAIChat(llama.name, host="llamacpp", base_url=llama.base_url)):
        runpy.run_path("label.py", run_name="__main__")
    rows = csv.DictReader((tmp_path / "labels.csv").read_text().splitlines())
    assert sorted(row["id"] for row in rows) == ["r1", "r2", "r3"]


# Several replicas


def replicas(folder, postgres, anthropic, openai):
    variables = variables_for(anthropic) | variables_for(openai)
    return Terminal(REPLICAS, folder, DATABASE_URL=postgres.new_database(), **variables)


async def test_one_replica_takes_a_message_and_another_streams_the_answer(postgres, tmp_path):
    require("curl")
    async with (
        claude(looks_the_order_up) as anthropic,
        StrictServer("openai:gpt-6.1-sol", looks_the_order_up) as openai,
        replicas(tmp_path, postgres, anthropic, openai) as terminal,
    ):
        _, stream, refused = await terminal.follow_the_page()
        assert text_left_by(events_in(stream)) == "It shipped on Monday."
        assert refused == shown_by(REPLICAS)[-1].strip()

        _, _, send, follow, read = (command for command, _ in session(REPLICAS))
        await terminal.run(send.replace("8001", "8002"))  # The same key again.
        assert await terminal.run(follow) == stream
        assert "It shipped on Monday." in await terminal.run(read.replace("bob", "ann"))
        assert (len(anthropic.requests), len(openai.requests)) == (2, 0)

        anthropic.answer = lambda asked: error(529, headers={"retry-after": "3600"})
        await terminal.run(send.replace("m1", "m2"))
        assert text_left_by(events_in(await terminal.run(follow))) == "It shipped on Monday."
        assert len(openai.requests) == 2

        anthropic.answer = stalls_in_its_answer
        await terminal.run(send.replace("m1", "m3"))
        assert await terminal.run(follow.replace(" -H", "/stop -X POST -H")) == "true"


def stalls_in_its_answer(asked):
    if not has_a_result(asked):
        return looks_the_order_up(asked)
    block = ({"type": "text", "text": ""}, [{"type": "text_delta", "text": "It was lo"}])
    return sse(*anthropic_stream([block], "end_turn")[:3], PATIENCE_S)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
async def test_another_replica_finishes_the_answer_of_one_that_stops(how, postgres, tmp_path):
    start_first, start_second = (command for command, _ in session(REPLICAS) if command.endswith("&"))
    async with (
        claude(stalls_in_its_answer) as anthropic,
        StrictServer("openai:gpt-6.1-sol", looks_the_order_up) as openai,
        replicas(tmp_path, postgres, anthropic, openai) as terminal,
        httpx.AsyncClient(headers={"X-User": "ann"}, timeout=PATIENCE_S) as client,
    ):
        first_url, second_url = (f"http://127.0.0.1:{terminal.ports[port]}" for port in ("8001", "8002"))
        first = await terminal.serve(start_first)  # It is alone for now, so it takes the run.
        run_id = (await client.post(f"{first_url}/chats/42", json={"text": "Order 1042?", "key": "m1"})).json()
        events = []
        async with client.stream("GET", f"{first_url}/runs/{run_id}") as response:
            lines = response.aiter_lines()
            while text_left_by(events) != "It was lo":
                events += events_in(await anext(lines))
            await terminal.serve(start_second)
            anthropic.answer = looks_the_order_up
            first.send_signal(how)
            await first.wait()
            with suppress(httpx.RemoteProtocolError):  # A killed server does not end its response.
                async for _ in lines:
                    pass

        rest = await client.get(f"{second_url}/runs/{run_id}", headers={"Last-Event-ID": str(events[-1]["seq"])})
        events += events_in(rest.text)
    assert text_left_by(events) == "It shipped on Monday."
    assert events[-1]["stop_cause"] == "completed"
    assert [event["type"] for event in events].count("ToolStarted") == 1
