"""Sources, hosted calls and made images on the command line."""

import io
import re

import pytest

from agentrt import Agent, Citation, Document, Image, Usage
from agentrt.cli import images, modules, run, starting
from agentrt.cli.display import Display
from agentrt.extend import HostedCall
from agentrt.stores import SQLiteStore
from agentrt.testing import Reply, ScriptedModel
from agentrt.tools import WebSearch
from tests.cli.driving import cli

pytestmark = pytest.mark.real_time

PNG = b"\x89PNG and so on"
FOUND = Reply(
    "Tea.",
    citations=[
        Citation("https://example.com/tea", "Tea\x1b[2J\n[/b]", 0, 3),
        Citation("https://example.com/tea", "Again"),
        Citation("javascript:alert(1)", "file:///notes"),
    ],
    hosted_calls=[HostedCall("web_search", {"query": "tea"})],
    media=[Image(PNG, media_type="text/html")],
    usage=Usage(10, searches=2),
)


async def answer(monkeypatch, *, as_json):
    async def agent(*_):
        return Agent(ScriptedModel([FOUND]))

    monkeypatch.setattr(starting, "agent", agent)
    monkeypatch.setattr(starting, "interrupt_on_termination", lambda: None)
    out = io.StringIO()
    await run.run(run.Job(None, "Tea?", None, (), None, None, None, None), [], Display(out, as_json=as_json))
    return out.getvalue()


async def test_a_pipe_gets_only_the_answer_and_the_image_becomes_a_file(folder, monkeypatch, capsys):
    assert await answer(monkeypatch, as_json=False) == "Tea.\n"
    [image] = folder.glob("image-*.png")
    assert image.read_bytes() == PNG
    *notes, totals = capsys.readouterr().err.splitlines()
    assert notes == [
        '> hosted web_search {"query": "tea"}',
        f"image saved as {image.name}",
        r"[1] Tea\x1b[2J [/b] https://example.com/tea",
        "[2] file[:]///notes",
    ]
    assert "2 searches" in totals


async def test_json_has_them_as_events(folder, monkeypatch):
    out = await answer(monkeypatch, as_json=True)
    assert all(kind in out for kind in ("Cited", "MediaMade", "HostedToolUsed"))
    assert "javascript" not in out
    assert not list(folder.glob("image-*"))


def test_an_image_never_overwrites_a_file(folder, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    first = images.save(PNG)
    assert images.save(PNG) == first
    first.write_text("edited")
    assert images.save(PNG).read_bytes() == PNG
    assert first.read_text() == "edited"
    assert images.save(b"<svg/>").suffix == ".bin"


async def test_show_draws_them():
    async with SQLiteStore("a.db") as store:
        await Agent(ScriptedModel([FOUND])).run(
            [Document(b"Tea?"), Image.from_file_id("file-a")], conversation=store.conversation("c")
        )
    out = (await cli("show", "a.db", "c")).out
    assert "(Document) (Image)" in out
    for row in ("hosted +web_search", "source +Tea.* https://example.com/tea", "image .*14 bytes", "total.*2 searches"):
        assert re.search(row, out)
    assert "javascript" not in out


def test_a_module_may_have_hosted_tools_and_their_fallbacks_are_not_offered_bare(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    lines = [
        "from agentrt.tools import WebSearch",
        "def find(query: str) -> str: ...",
        "web = WebSearch(fallback=find)",
    ]
    (folder / "searching.py").write_text("\n".join(lines))
    assert [type(tool) for tool in modules.tools_of("searching.py")] == [WebSearch]
