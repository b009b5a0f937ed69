"""Inputs that fuzzing and the mixed soak have found to go wrong."""

import io
import json
import zipfile

import pytest

from agentrt import Agent, ConfigError, Document, StopCause, tool
from agentrt.cli.map import json_lines, tables
from agentrt.cli.map.template import Template
from agentrt.providers import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from agentrt.stores.dsn import target_of
from agentrt.testing import ScriptedModel, call, recording
from tests.fuzz.targets import TARGETS
from tests.providers.test_traces import SEARCH, agent_for, read, wire
from tests.support.dialects import DIALECTS, anthropic_stream, gemini_chunk, reply
from tests.support.runs import call_results
from tests.support.server import Seen, call_delta, delta
from tests.support.wire import decode

TINY = "1e-" + "9" * 30


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_two_calls_with_one_id_both_arrive(dialect, streamed):
    calls = [("call_0", "look", {"at": 1}), ("call_0", "look", {"at": 2})]
    answer = reply(dialect, calls=calls, streamed=streamed)(Seen("", {}, b"{}"))
    response, _ = await decode(dialect, answer.chunks, headers={"content-type": answer.content_type})
    assert [each.arguments for each in response.tool_calls] == [{"at": 1}, {"at": 2}]


_STAND_INS = {"id": 111, "price": 222}
_CALL = {"name": "f", "arguments": _STAND_INS}


@pytest.mark.parametrize(
    ("dialect", "events"),
    [
        (Gemini, [gemini_chunk({"functionCall": {"name": "f", "args": _STAND_INS}}, finishReason="STOP")]),
        (
            Anthropic,
            anthropic_stream([({"type": "tool_use", "id": "c", "name": "f", "input": _STAND_INS}, [])], "tool_use"),
        ),
        (OpenAIChat, [call_delta(_STAND_INS, "f", id="c"), delta(finish="tool_calls")]),
        (
            OpenAIResponses,
            [{"type": "response.completed", "response": {"output": [{"type": "function_call", **_CALL}]}}],
        ),
    ],
)
async def test_arguments_that_stream_as_an_object_keep_their_digits(dialect, events):
    long_id = 2**70 + 1
    chunks = [each.replace(b"111", b"%d" % long_id).replace(b"222", b"12345678901234567.89") for each in wire(events)]
    response, _ = await decode(dialect, chunks)
    [made] = response.tool_calls
    assert made.arguments["id"] == long_id
    assert made.digits == {"/price": "12345678901234567.89"}


@pytest.mark.parametrize("streamed", [0, 1, 2])
async def test_items_with_one_id_arrive_once_however_many_the_stream_brought(streamed):
    items = [{"type": "function_call", "id": "x", "call_id": "c", "name": name, "arguments": "{}"} for name in "ab"]
    events = [{"type": "response.output_item.done", "item": item} for item in items[:streamed]]
    response = await read(OpenAIResponses, [*events, {"type": "response.completed", "response": {"output": items}}])
    assert [each.name for each in response.tool_calls] == ["a", "b"]


@pytest.mark.parametrize("stop", ["end_turn", "max_tokens"])
async def test_a_hosted_call_whose_id_is_not_text_does_not_end_the_conversation(stop):
    content = [
        {**SEARCH, "id": []},
        {"type": "web_search_tool_result", "tool_use_id": {}},
        {"type": "text", "text": "A"},
    ]
    agent = agent_for(Anthropic, [{"content": content, "stop_reason": stop}, {"content": content[-1:]}])
    first = await agent.run("go")
    assert (await agent.run("more", conversation=first.conversation)).text == "A"


def _count(number: int) -> None:
    pass


def _name(number: str) -> None:
    pass


def _weigh(number: float) -> None:
    pass


@pytest.mark.parametrize(("fn", "written"), [(_count, TINY), (_count, f'"{TINY}"'), (_name, TINY)])
async def test_an_exponent_that_no_decimal_holds_rejects_the_call(fn, written):
    [result] = await call_results([tool(fn, name="f")], call("f", f'{{"number": {written}}}'))
    assert result.outcome == "rejected"


async def test_an_approver_is_shown_such_a_number_as_it_was_written():
    model = ScriptedModel([call("f", f'{{"number": {TINY}}}')])
    result = await Agent(model, tools=[tool(_weigh, name="f", needs_approval=True)]).run("go")
    assert result.stop_cause is StopCause.AWAITING_APPROVAL
    assert result.pending[0].arguments == {"number": TINY}


@pytest.mark.parametrize(
    "option", ["password=\udcff", "sslcert=a%00b", f"port={'9' * 5000}", f"connect_timeout={'9' * 400}"], ids=range(4)
)
def test_a_dsn_that_no_server_could_be_sent_is_refused(option):
    with pytest.raises(ConfigError, match="the PostgreSQL DSN"):
        target_of(f"postgresql://db/shop?{option}")


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("19.90", "19.90"),
        ("12345678901234567.89", "12345678901234567.89"),
        ("1e999", "1E+999"),
        ("[0.50, 12345678901234567.89]", '[0.5, "12345678901234567.89"]'),
    ],
)
def test_a_number_in_a_line_of_json_keeps_its_digits_in_the_prompt(tmp_path, written, sent):
    path = tmp_path / "items.jsonl"
    path.write_text(f'{{"price": {written}}}')
    assert [Template("{price}").fill(row) for row in json_lines.rows(path, None)] == [sent]


@pytest.mark.parametrize(
    ("good", "bad"), [("100000", '"x"'), ("0.5", '"x"'), ("503", '"x"'), ("0.5", "[" * 5000)], ids=range(4)
)
def test_a_recording_with_a_damaged_number_is_refused_when_it_is_opened(tmp_path, good, bad):
    [seed] = TARGETS["recording"][1]
    path = tmp_path / "tape.json"
    path.write_text(json.dumps(json.loads(seed)).replace(good, bad))
    with pytest.raises(ConfigError, match="cannot be read as a recording"), recording(path):
        pass


def test_a_row_that_names_a_column_between_other_delimiters_is_not_the_header(tmp_path):
    path = tmp_path / "items.tsv"
    path.write_text("id\ttext\n1\timages, text, audio\n2\ta, b, c\n")
    assert [row.value("text") for row in tables.rows(path, None, ["text"])] == ["images, text, audio", "a, b, c"]


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_an_office_file_in_another_compression_is_measured_without_being_inflated(method, monkeypatch):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        archive.writestr("word/document.xml", "word " * 1000)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    assert Document.from_bytes(buffer.getvalue()).margin_tokens == 2500
