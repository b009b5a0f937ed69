"""Targets for what an application reads from files and settings. See `targets.py`."""

import asyncio
import csv
import io
import json
import os
import re
import struct
import tempfile
import wave
import zipfile
import zlib
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qs, quote

from agentrt import Agent, AgentError, ConfigError, Conversation, ModelError
from agentrt.cli.map import json_lines, tables
from agentrt.cli.map.rows import Row
from agentrt.cli.map.template import Template
from agentrt.core.media import media_from
from agentrt.history.checkpoint import dump_checkpoint, load_checkpoint
from agentrt.stores import dsn as dsns
from agentrt.testing import Reply, ScriptedModel, call
from agentrt.testing import recording as recorded
from agentrt.tools import Skills
from tests.support.dialects import PNG


@contextmanager
def as_file(name, data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / name
        path.write_bytes(data)
        yield path


def skill(data):
    with as_file("SKILL.md", data) as path, suppress(ConfigError):
        return bool(Skills(path.parent))
    return False


SKILLS = [
    b"---\nname: refunds\ndescription: When: issue #12 # why\nmetadata:\n  a: [1, &x b, *x]\n---\nDo it.",
    b'\xef\xbb\xbf\r\n---\r\nname: "a \\u00e9"\r\ndescription: >-\r\n  [BETA] One\r\n  two\r\nb: !!set {c}\r\n...\r\n',
]


def dsn(data):
    """Nothing connects. Any text also goes through as a password, which no error may quote."""
    text = data.decode(errors="surrogateescape")
    if password := data.decode(errors="ignore").replace("\0", ""):
        url = dsns.target_of(f"postgresql://ann:{quote(password, safe='')}@db/shop").url
        assert parse_qs(url.partition("?")[2])["password"] == [password]
    try:
        options = dsns._parsed(text.strip())
        if any(set("/~") & set(options.get(name, "")) for name in dsns._FILES):
            return False  # It would read a file outside the checkout.
        target = dsns.target_of(text)
    except ConfigError as error:
        assert "hunter2" not in str(error) or "://ann:hunter2@db" not in text or text.count("hunter2") > 1
        return False
    float(target.timeout_s or 0)
    return True


DSNS = [
    b"postgresql+asyncpg://ann:hunter2@db:5432/shop?sslmode=require&connect_timeout=5&pgbouncer=true&schema=a",
    b"postgres://[::1]:5432,b:6432/shop?ssl=false&sslrootcert=ca.pem&statement_cache_size=0&channel_binding=prefer",
    b"host=db port=5432,5433 password='a \\' b' sslmode=prefer ssl_min_protocol_version=TLSv1.2",
]


def media(data):
    """Whatever is taken has a size for budgets, and can be stored."""
    try:
        file = media_from(data)
    except ConfigError:
        return False
    assert file.estimated_tokens >= 0
    assert file.estimated_tokens + file.margin_tokens >= 0
    assert file.data == data
    return True


def _wav():
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(64))
    return buffer.getvalue()


def _docx(compression):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("word/document.xml"), "<w:t>Hello</w:t>", compression)
    return buffer.getvalue()


def _box(kind, *contents):
    return struct.pack(">I", 8 + sum(map(len, contents))) + kind + b"".join(contents)


def _ogg_page(position, packet):
    return b"OggS\0\0" + struct.pack("<qIIIBB", position, 1, 0, 0, 1, len(packet)) + packet


MEDIA = [
    PNG,
    _wav(),
    *map(_docx, (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)),
    b"%PDF-1.7 /Type /Page /ObjStm stream\n" + zlib.compress(b"/Type /Page") + b"endstream",
    _box(b"ftyp", b"isom\0\0\0\0") + _box(b"moov", _box(b"mvhd", struct.pack(">5I", 0, 0, 0, 1000, 2000), bytes(80))),
    b"\x1a\x45\xdf\xa3\x2a\xd7\xb1\x83\x0f\x42\x40\x44\x89\x84" + struct.pack(">f", 2000),
    b"ID3\x03\0\0\0\0\0\0" + (b"\xff\xfb\x90\0" + bytes(32) + b"Xing" + struct.pack(">3I", 3, 9, 900) + bytes(365)) * 2,
    b"fLaC\x80\0\0\x22" + bytes(10) + b"\x0a\xc4\x42\xf0\0\0\xac\x44" + bytes(16),
    _ogg_page(0, b"OpusHead\1\1\0\0\x80\xbb\0\0\0\0\0") + _ogg_page(96000, b"x"),
    b"FORM\0\0\0\x26AIFFCOMM\0\0\0\x12\0\1\0\0\x1f\x40\0\x10\x40\x0b\xfa" + bytes(7),
    "item,count\r\nlamp,2".encode("utf-16"),
]


def add(a: int, b: int) -> int:
    return a + b


def _replay(path, script=()):
    model = ScriptedModel(script)
    policy = {"retry": {"max_attempts": 1}, "fallback": {"models": [ScriptedModel(["5"], name="spare")]}}
    with recorded(path):
        return asyncio.run(Agent(model, tools=[add], policy=policy).run("2 + 3?"))


def recording(data):
    """A request that is not in the file is an `AssertionError` that says how to record it again."""
    with as_file("tape.json", data) as path:
        try:
            result = _replay(path)
        except AgentError:
            return False
        except AssertionError as error:
            assert "To record it again" in str(error)
            return False
    return bool(Conversation.from_json(result.conversation.to_json()))


def _recording():
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, CI=""):
        path = Path(folder) / "tape.json"
        _replay(path, [Reply("So.", [call("add", a=2, b=3)]), ModelError("Down.", status=503)])
        tape = json.loads(path.read_text())
    tape["windows"] = {"spare": 100_000}
    tape["exchanges"][0]["cost_usd"] = 0.5
    return json.dumps(tape).encode()


def table(data):
    """Any text also goes through as a cell that the `csv` module wrote."""
    cell = data.decode(errors="ignore").replace("\0", "").replace("\r", "").replace("\ufeff", "")
    csv.writer(written := io.StringIO(), quoting=csv.QUOTE_ALL).writerows([["id", "text"], ["7", cell]])
    with as_file("items.csv", written.getvalue().encode()) as path:
        assert [row.value("text") for row in tables.rows(path, None, ["id", "text"])] == [cell]
    with as_file("items.csv", data) as path, suppress(ConfigError):
        return bool([Template("{id} {text}").fill(row) for row in tables.rows(path, None, ["id", "text"])])
    return False


TABLES = [b'A title\nid,Text\na,"Good, ""really""\nso"\n\nb,c\n', "id;text\r\n1;é\r\n".encode("utf-16")]


def lines(data):
    """A number reaches the prompt with the value that the file has."""
    with as_file("items.jsonl", data) as path, suppress(ConfigError):
        prompts = [Template("{user.name}\n{price}").fill(row) for row in json_lines.rows(path, None)]
        if (price := re.match(rb'\{"price": (-?[\d.]{1,99}(e\d{1,3})?), ', data)) and prompts:
            assert Decimal(prompts[0].rpartition("\n")[2]) == Decimal(price[1].decode())
        return bool(prompts)
    return False


LINES = [b'{"price": 19.90, "user": {"name": "Ann"}}\n\n{"Price": [1, null], "user.name": "\\u00e9"}\n']


def template(data):
    """A value is never read as a template."""
    with suppress(ConfigError):
        parsed = Template(data.decode(errors="surrogateescape"))
        value = "{a} {{a}} \\1 \ue000"
        filled = parsed.fill(Row("here", [(name, value) for name in dict.fromkeys(parsed.columns)]))
        assert filled.count(value) >= len(parsed.columns)
        return True
    return False


def checkpoint(data):
    """A checkpoint is used or ignored. One that is used can be written again."""
    transcript = load_checkpoint(data.decode(errors="replace"), "anchor", 9, None)
    return transcript is not None and bool(dump_checkpoint(transcript, "anchor"))


async def _checkpoint():
    agent = Agent(ScriptedModel([call("add", a=2, b=3), "5"]), tools=[add], context_note=lambda ctx: "A note.")
    result = await agent.run("2 + 3?")
    return dump_checkpoint(await result.conversation.transcript(), "anchor").encode()


TARGETS = {
    "skill": (skill, SKILLS),
    "dsn": (dsn, DSNS),
    "media": (media, MEDIA),
    "recording": (recording, [_recording()]),
    "table": (table, TABLES),
    "lines": (lines, LINES),
    "template": (template, [b'Rate { Review text } as {{stars}}, in {"a": {user.name}}.']),
    "checkpoint": (checkpoint, [asyncio.run(_checkpoint())]),
}
