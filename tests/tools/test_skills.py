"""Skills are listed by name and description, loaded on request, and read only from their folder."""

import os
import subprocess
import sys

import pytest

from agentrt import Agent, Approve, ConfigError, Conversation, Note, Usage, tool
from agentrt.stores import SQLiteStore
from agentrt.testing import Reply, ScriptedModel, call
from agentrt.tools import Skills

pytestmark = pytest.mark.real_time

TEXT = "---\nname: pdf\ndescription: Fills forms.\n---\nUse the café's pen.\n"


def write(path, content=TEXT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "skills/pdf/SKILL.md")
    write(tmp_path / "skills/pdf/references/forms.md", "Sign here.")
    return tmp_path / "skills"


async def after(skills, *calls):
    """The request that follows these calls."""
    model = ScriptedModel([Reply(calls=list(calls)), "Done."])
    await Agent(model, tools=[skills]).run("Go.")
    return model.requests[-1]


def notes(request):
    return [each.text for each in request.messages if isinstance(each, Note) and each.source.startswith("skill:")]


async def test_a_skill_is_loaded_once_and_leaves_the_prefix_alone(folder):
    write(folder / "office/a/SKILL.md", "---\nname: zip\ndescription: Packs.\n---\nSqueeze.")
    model = ScriptedModel([Reply(calls=[call("load_skill", name="pdf")] * 2), call("load_skill", name="pdf"), "Done."])
    await Agent(model, tools=[Skills(folder)]).run("Go.")
    first, _, last = model.requests
    assert first.tools[0].description.endswith("\n- pdf: Fills forms.\n- zip: Packs.")
    assert notes(first) == []
    assert (last.tools, last.system) == (first.tools, first.system)
    [note] = notes(last)
    assert "Use the café's pen." in note
    assert note.endswith("\nreferences/forms.md")


async def test_a_loaded_skill_outlasts_a_compaction(folder):
    steps = iter([call("load_skill", name="pdf"), "Loaded.", "More.", Reply("Long.", usage=Usage(9000)), "Done."])
    model = ScriptedModel(lambda request: next(steps) if request.purpose == "turn" else "Summary.")
    config = {"compact_at_tokens": 5000, "compact_keep_recent": 1, "compact_validate": False}
    agent = Agent(model, tools=[Skills(folder / "pdf")], config=config)
    conversation = Conversation()
    for _ in range(4):
        await agent.run("Go on. " * 300, conversation=conversation)
    assert not any(message.role == "tool" for message in model.requests[-1].messages)
    assert len(notes(model.requests[-1])) == 1


async def test_a_skill_loaded_beside_a_pending_call_is_there_after_resume(folder, tmp_path):
    pay = tool(lambda: "paid", name="pay", needs_approval=True)
    model = ScriptedModel([Reply(calls=[call("pay"), call("load_skill", name="pdf")]), "Done."])
    async with SQLiteStore(tmp_path / "store.db") as store:
        await Agent(model, tools=[Skills(folder), pay]).run("Go.", conversation=store.conversation("c"))
        [pending] = (await store.conversation("c").transcript()).pending
        await Agent(model, tools=[Skills(folder), pay]).resume(
            store.conversation("c"), approvals={pending.id: Approve()}
        )
    assert [message.role for message in model.requests[-1].messages[-3:]] == ["tool", "tool", "note"]
    assert model.requests[-1].messages[-3].text == "paid"


async def test_files_are_read_in_pages(folder):
    write(folder / "pdf/long.txt", "a" * 20_000 + "end")
    (folder / "pdf/link.md").symlink_to("references/forms.md")
    asked = [{"path": "./references\\forms.md"}, {"path": "link.md"}, {"path": "long.txt"}]
    asked.append({"path": "long.txt", "offset": 20_000})
    request = await after(Skills(folder), *(call("read_skill_file", name="pdf", **each) for each in asked))
    plain, linked, first, second = (message.text for message in request.messages[-4:])
    assert plain == linked == "Sign here."
    assert first.endswith("offset=20000.]")
    assert second == "end"


async def test_nothing_outside_hidden_or_irregular_is_read_or_listed(folder, tmp_path):
    for path in (tmp_path / "secret", folder / "pdf/.env", folder / "pdf/.git/config"):
        write(path, "TOKEN")
    write(folder / "pdf/references/huge", "TOKEN" * 400_001)
    write(folder / "pdf/references/image", b"\x89PNG TOKEN")
    os.mkfifo(folder / "pdf/pipe")
    for name, target in {"out": tmp_path / "secret", "up": tmp_path, "env": ".env", "loop": "loop"}.items():
        (folder / "pdf" / name).symlink_to(target)
    paths = ["../../secret", "..\\..\\secret", str(tmp_path / "secret"), ".env", ".git/config", "pipe", "out", "env"]
    paths += [
        "up/secret",
        "loop",
        "",
        "references",
        "references/huge",
        "references/image",
        "a\0",
        "a" * 900,
        "a/" * 900,
    ]
    calls = [call("read_skill_file", name="pdf", path=path) for path in paths]
    calls += [call("read_skill_file", name="..", path="secret"), call("load_skill", name="../pdf")]
    request = await after(Skills(folder), call("load_skill", name="pdf"), *calls)
    for result in request.messages[-len(calls) - 1 : -1]:
        assert result.is_error
        assert "TOKEN" not in result.text
        assert str(tmp_path) not in result.text
    assert notes(request)[0].endswith(":\nreferences/forms.md\nreferences/huge\nreferences/image")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_byte_order_mark_and_crlf_change_nothing(folder, encoding):
    expected = notes(await after(Skills(folder), call("load_skill", name="pdf")))
    write(folder / "pdf/SKILL.md", TEXT.replace("\n", "\r\n").encode(encoding))
    assert notes(await after(Skills(folder), call("load_skill", name="pdf"))) == expected


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("lines", "description"),
    [
        ("description: Use when: asked", "Use when: asked"),
        ("description: Use when:\n  asked, or: told", "Use when: asked, or: told"),
        ("description: >-\n  One: two\n  three\nlicense: MIT", "One: two three"),
        ("description: |\n  One\n\n  two", "One two"),
        ("description:\xa0One\xa0two", "One two"),
        ("description:\n  One\n  two", "One two"),
        ('description: "One: \\"two\\" \\ud83d\\ude00"', 'One: "two" 😀'),
        ("description: Fixes issue #12 # note: old", "Fixes issue #12"),
        ("description: yes\nargument-hint: [file] [format]\nmetadata:\n  version: 1.0", "yes"),
        ("description: [BETA] Handles returns", "[BETA] Handles returns"),
        ('description: "Gift" cards', '"Gift" cards'),
        ("description: **Always** use", "**Always** use"),
        ('description: "Quoted" # old', "Quoted"),
        pytest.param(f"{BOMB}description: Safe", "Safe", id="aliases"),
    ],
)
async def test_front_matter_as_people_write_it(folder, lines, description):
    write(folder / "pdf/SKILL.md", f"---\nname: pdf\n{lines}\n---\nBody\n---\nMore")
    request = await after(Skills(folder), call("load_skill", name="pdf"))
    assert request.tools[0].description.endswith(f"\n- pdf: {description}")
    assert "Body\n---\nMore" in notes(request)[0]


BROKEN = {
    "must begin": "# Title",
    "no closing": "---\nname: pdf",
    "key: value": "---\n---",
    "no description": "---\nname: pdf\n---",
    "no name": "---\ndescription: D\n---",
    "is empty": "---\nname: pdf\ndescription: ''\n---",
    "twice": "---\nname: a\nname: b\n---",
    "up to 64": "---\nname: ../a\n---",
    "at line 3": '---\nname: pdf\ndescription: "open\n---',
    "not valid YAML": "---\nname: \a\n---",
    "description must be text": f"---\nname: pdf\n{BOMB}description: *a59\n---",
    "name must be text": "---\nname: !!python/name:os.getcwd ''\n---",
    "too deeply": "---\nname:\n " + "- " * 5000 + "\n---",
    "1,024": f"---\nname: pdf\ndescription: {'a' * 1025}\n---",
    "100,000 bytes": TEXT + "a" * 100_000,
    "UTF-8": TEXT.encode("latin-1"),
}


@pytest.mark.parametrize("why", BROKEN)
def test_a_broken_skill_is_named_with_the_reason(folder, why):
    write(folder / "pdf/SKILL.md", BROKEN[why])
    with pytest.raises(ConfigError, match=f"pdf/SKILL.md: .*{why}"):
        Skills(folder)


def test_folders_that_cannot_be_used(folder, tmp_path):
    with pytest.raises(ConfigError, match="not a folder"):
        Skills(folder / "pdf/SKILL.md")
    with pytest.raises(ConfigError, match="holds no skill"):
        Skills(folder / "pdf/references")
    write(tmp_path / "other/SKILL.md")
    with pytest.raises(ConfigError, match="named 'pdf' too"):
        Skills(folder, tmp_path / "other")
    (folder / "linked").symlink_to(tmp_path / "other")
    with pytest.raises(ConfigError, match=r"linked/SKILL\.md: a link leads outside"):
        Skills(folder)


def test_skills_and_memory_cost_nothing_at_import():
    code = "import sys, agentrt.tools, agentrt.stores; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"yaml", "agentrt.tools.skills", "agentrt.stores.memory"} & set(loaded)


def test_a_stray_quote_is_reported_at_its_own_line(folder):
    write(folder / "pdf/SKILL.md", "---\nname: pdf\ndescription: 'Use when it's late'\n---\n")
    with pytest.raises(ConfigError, match=r"at line 3: .* put > after its key"):
        Skills(folder)
