"""What `agentrt map` makes of files as people save them. The command runs in this process, on a scripted model."""

import json
import tracemalloc
from pathlib import Path

import pytest

from agentrt import PDF, Document, Image
from agentrt.cli.commands import execute
from agentrt.testing import ScriptedModel, override
from tests.cli.test_sources import FOUND

pytestmark = pytest.mark.real_time

TABLE = 'id,Review text\na,"Good, really"\nb,"Zwölf ""lamps""\nbroke"\n'
LINES = '{"id": "a", "Review text": "Good, really"}\n{"id": "b", "Review text": "Zwölf \\"lamps\\"\\nbroke"}\n'
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


class Command:
    """Runs the command, and keeps what it sent and said."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, name, content, *options, prompt="Rate: {Review text}", script=("{}",) * 10):
        if content is not None:
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        model = ScriptedModel(script)
        template = () if prompt is None else ("--prompt", prompt)
        with override(model=model):
            code = execute(["map", "agent.toml", name, *template, "-o", "out.jsonl", "--concurrency", "1", *options])
        self.messages = [request.messages[-1] for request in model.requests]
        self.prompts = [message.text for message in self.messages]
        self.said = self.capsys.readouterr().err
        return code

    def keys(self, name="out.jsonl"):
        return [json.loads(line)["key"] for line in Path(name).read_text().splitlines()]

    def assert_refused(self, code, said):
        assert code == 2
        assert said in self.said
        assert self.said.count("\n") == 1
        assert not self.prompts
        assert not list(Path().glob("out.jsonl*"))


@pytest.fixture
def command(capsys):
    return Command(capsys)


SAME = {
    "plain.csv": TABLE,
    "semicolons.csv": TABLE.replace("id,", "id;").replace(',"', ';"'),
    "tabs.tsv": 'id\tReview text\na\tGood, really\nb\t"Zwölf ""lamps""\nbroke"\n',
    "sep.csv": "sep=;\n" + TABLE.replace("id,", "id;").replace(',"', ';"'),
    "mark.csv": TABLE.encode("utf-8-sig"),
    "excel.txt": TABLE.replace("id,", "id\t").replace(',"', '\t"').replace("\n", "\r\n").encode("utf-16"),
    "empty-rows.csv": "\n,\n" + TABLE.replace("\nb,", "\n\n , \nb,") + ",\n\n",
    "title.csv": '"Reviews" of May\nExported today,\n\n' + TABLE,
    "padded.csv": TABLE.replace("id,Review text", " ID , review\xa0text ").replace('a,"', ' a , "'),
    "unused-twice.csv": 'id,x,x,Review text\na,1,2,"Good, really"\nb,,,"Zwölf ""lamps""\nbroke"',
    "joined.csv": TABLE.replace("\nb,", "\n\ufeffid,Review text\nb,"),
    "plain.jsonl": LINES,
    "windows.jsonl": ("\n" + LINES + " \n").replace("\n", "\r\n").encode("utf-16"),
    "no-suffix": LINES,
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them_give_the_same_prompts(command, name):
    assert command(name, SAME[name], "--key", "id") == 0
    assert command.prompts == ["Rate: Good, really", 'Rate: Zwölf "lamps"\nbroke']
    assert command.keys() == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", TABLE + "a,again\n", "a.csv, line 5: duplicate key 'a', which is also at a.csv, line 2"),
        ("a.csv", TABLE + " ,no key\n", "line 5: the key 'id' is empty"),
        ("a.csv", "Title\nid;body\na;x\n", "line 2: there is no column 'Review text'; the columns are 'id', 'body'"),
        ("a.csv", "x,y\nid,Review text\na,b\n", "line 1: there is no column"),
        ("a.csv", "id,Review text,Review text\na,b,c\n", "2 columns are named 'Review text'"),
        ("a.csv", TABLE + "c,one, two\n", "line 5: the header on line 1 has 2 fields, and this row has 3"),
        ("a.csv", TABLE + "c\n", "line 5: the header on line 1 has 2 fields, and this row has 1"),
        ("a.csv", TABLE + 'c,"open\nd,x\n', "line 5: a double quote opens a field and is never closed"),
        ("a.csv", TABLE + 'c,"open\nd,"x"\n', "line 5: a quoted field is not closed"),
        ("a.csv", TABLE.encode("cp1252"), "line 3: it is not UTF-8"),
        ("a.csv", TABLE.encode("utf-16-le"), "line 1: it has a zero byte"),
        ("a.csv", TABLE.encode("utf-16")[:-1], "a.csv is damaged"),
        ("a.csv", "id,Review text\n", "a.csv has no items"),
        ("a.csv", "", "a.csv has no items"),
        ("a.csv", None, "cannot read a.csv"),
        ("a.xlsx", b"PK\x03\x04", "save it as CSV"),
        ("a.jsonl", LINES + '{"id": "c", "Review', "line 3, character 13: it is not JSON"),
        ("a.jsonl", LINES + '{"id": "c"}', "line 3: there is no column 'Review text'"),
        ("a.jsonl", LINES + '"text"', "line 3: this is not an object"),
        ("a.jsonl", LINES + '{"id": 1.5, "Review text": "x"}', "line 3: the key 'id' must be text or a whole number"),
        ("a.jsonl", LINES + '{"id": "c", "id": "d"}', "line 3: an object has 'id' twice"),
        ("a.jsonl", LINES + '{"id": "c", "Review text": "\\ud83d"}', "line 3: its name or text is not valid Unicode"),
        ("a.json", '[\n{"id": "a"}\n]', "line 1: this is a JSON array"),
        ("a.json", '{\n"id": "a"\n}', "line 1: this object has several lines"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_input_is_named_before_anything_is_sent_or_written(command, name, content, said):
    command.assert_refused(command(name, content, "--key", "id"), said)


def test_a_code_page_can_be_named(command):
    assert command("a.csv", TABLE.encode("cp1252"), "--encoding", "cp1252") == 0
    assert "Zwölf" in command.prompts[1]
    assert command.keys() == [1, 2]


def test_a_field_may_be_long(command):
    assert command("a.csv", "Review text\n" + "x" * 200_000) == 0
    assert command.prompts == ["Rate: " + "x" * 200_000]


def test_an_items_text_and_a_json_example_are_only_text(command):
    item = {"id": 7, "a.b": "{id} {{x}} \\1 {0.__class__}", "user": {"name": "Ann"}, "tags": ["é"], "none": None}
    Path("prompt.txt").write_bytes(
        '{a.b}|{ user.name }|{tags}|{none}|{{word}}\r\n{"x": {"n": {id}}} {}'.encode("utf-16")
    )
    assert command("a.jsonl", json.dumps(item), "--prompt-file", "prompt.txt", "--key", "id", prompt=None) == 0
    assert command.prompts == ['{id} {{x}} \\1 {0.__class__}|Ann|["é"]||{word}\n{"x": {"n": 7}} {}']
    assert command.keys() == [7]


@pytest.mark.parametrize(
    ("prompt", "said"),
    [
        ("Rate it.", "the template has no field"),
        ("{id}: {{Review text}}", "for the value of that column, write {Review text}"),
        ("{id} as {stars: number}", "write {{stars: number}}"),
        ("shop.py", "use --prompt-file"),
    ],
)
def test_a_mistake_in_the_template_is_named(command, prompt, said):
    command.assert_refused(command("a.csv", TABLE, prompt=prompt), said)


@pytest.mark.parametrize(
    ("schema", "said"),
    [
        ('{\n"type": "object",\n}', "s.json, line 3: it is not JSON"),
        ('{"stars": 5}', "s.json: it is not a JSON Schema"),
        ('{"type": "thing"}', "s.json: "),
    ],
)
def test_a_mistake_in_the_schema_is_named(command, schema, said):
    Path("s.json").write_text(schema)
    command.assert_refused(command("a.csv", TABLE, "--schema", "s.json"), said)


@pytest.fixture
def documents():
    Path("agent.toml").write_text('model = "openai:gpt-5"\n')  # It takes PDFs.
    files = {"a.txt": "One {name}".encode("utf-16"), "b/c.pdf": b"%PDF-1.7", "b/d.png": PNG}
    files |= dict.fromkeys([".DS_Store", ".git/config", "Thumbs.db", "~$e.docx"], b"\0")
    for name, content in files.items():
        Path("docs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("docs", name).write_bytes(content)


def kinds_in(messages):
    return [type(part) for message in messages for part in message.content if not isinstance(part, str)]


@pytest.mark.usefixtures("documents")
def test_a_folders_text_fills_the_template_and_other_files_are_attached(command):
    assert command("docs", None, prompt="{name}: {text}") == 0
    assert command.keys() == ["a.txt", "b/c.pdf", "b/d.png"]
    assert command.prompts[0] == "a.txt: One {name}"
    assert kinds_in(command.messages) == [PDF, Image]


@pytest.mark.usefixtures("documents")
def test_a_folder_does_not_pick_up_the_commands_own_files(command):
    Path("docs/prompt.txt").write_text("Summarise.")
    for output, sent in [("docs/one.jsonl", 3), ("docs/one.jsonl", 0), ("docs/two.jsonl", 3)]:
        assert command("docs", None, "-o", output, "--prompt-file", "docs/prompt.txt", prompt=None) == 0
        assert kinds_in(command.messages) == [Document, PDF, Image][:sent]
        assert len(command.keys(output)) == 3


@pytest.mark.usefixtures("documents")
def test_a_file_that_cannot_be_used_is_named_and_can_be_left_out(command):
    Path("docs/old.txt").write_bytes("é".encode("cp1252"))
    command.assert_refused(command("docs", None, prompt="Summarise."), "cannot use docs/old.txt")
    assert command("docs", None, "--glob", "*.pdf", prompt="Summarise.") == 0
    assert command.keys() == ["b/c.pdf"]


@pytest.mark.usefixtures("documents")
@pytest.mark.parametrize("glob", ["*.txt", "**/*.txt", "./*.TXT"])
def test_a_glob_matches_at_any_depth_and_in_any_case(command, glob):
    Path("docs/b/E.TXT").write_text("Two")
    assert command("docs", None, "--glob", glob, prompt="Summarise.") == 0
    assert command.keys() == ["a.txt", "b/E.TXT"]


@pytest.mark.usefixtures("documents")
@pytest.mark.parametrize(
    ("glob", "said"),
    [("", "give a pattern"), ("b/**/*.pdf", "without **"), ("docs/*.txt", "whose path inside it matches 'docs/*.txt'")],
)
def test_a_mistake_in_the_glob_is_named(command, glob, said):
    command.assert_refused(command("docs", None, "--glob", glob, prompt="Summarise."), said)


@pytest.mark.usefixtures("documents")
def test_a_file_that_no_model_takes_is_named_before_anything_is_sent(command):
    Path("agent.toml").write_text('model = "llamacpp:m"\n')
    command.assert_refused(command("docs", None, prompt="Summarise."), "docs/b/c.pdf: m cannot be sent a PDF")
    Path("agent.toml").write_text('model = "llamacpp:m"\n[policy]\nfallback = { models = ["openai:gpt-5"] }\n')
    assert command("docs", None, prompt="Summarise.") == 0


@pytest.mark.usefixtures("documents")
def test_an_attachment_that_changes_meanwhile_is_not_answered_as_the_old_one(command):
    def edit(request):
        Path("docs/b/c.pdf").write_bytes(b"%PDF-1.7 edited")
        return "Done."

    assert command("docs", None, prompt="Summarise.", script=edit) == 3
    assert "docs/b/c.pdf has changed since the command started" in command.said
    assert command("docs", None, prompt="Summarise.") == 0
    assert kinds_in(command.messages) == [PDF]


def test_a_cap_without_prices_says_how_a_file_gives_them(command):
    command.assert_refused(command("a.csv", TABLE, "--max-cost", "1"), "prices = { input = 1, output = 5 }")


@pytest.mark.usefixtures("documents")
def test_sources_and_images_are_in_the_output_and_the_images_do_not_become_items(command, monkeypatch):
    Path("agent.toml").rename("docs/agent.toml")
    monkeypatch.chdir("docs")
    assert command(".", None, prompt="Draw.", script=[FOUND] * 3) == 0
    line = json.loads(Path("out.jsonl").read_text().splitlines()[0])
    assert line["sources"][0] == {"title": "Tea\x1b[2J\n[/b]", "url": "https://example.com/tea"}
    assert line["sources"][-1] == {"title": "file:///notes", "url": None}
    [image] = map(Path, line["images"])
    assert image.parent == Path("out.jsonl.images")
    assert image.read_bytes() == FOUND.media[0].data
    assert command(".", None, prompt="Draw.") == 0
    assert not command.prompts


def test_a_new_hosted_tool_makes_another_job(command):
    Path("agent.toml").write_text('model = "openai:gpt-5"\n')
    Path("looking_up.py").write_text("from agentrt.tools import WebSearch\nsearch = WebSearch()\n")
    assert command("a.csv", TABLE) == 0
    assert command("a.csv", None, "--tools", "looking_up.py") == 2
    assert "answers from another set of tools" in command.said


def test_the_check_does_not_hold_the_input_in_memory(command):
    rows = "".join(f"{number},{'x' * 1000}\n" for number in range(5000))
    Path("a.csv").write_text(f"id,Review text\n{rows}0,again\n")
    command("b.csv", "", "--key", "id")  # Imports are not measured.
    tracemalloc.start()
    try:
        code = command("a.csv", None, "--key", "id")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    command.assert_refused(code, "line 5002: duplicate key '0'")
    assert peak < len(rows) / 5
