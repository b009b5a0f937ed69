"""The built-in layers and guards use only what an application can. The import contract checks their imports."""

import ast
import importlib
import logging
import re
import sys
import tomllib
from pathlib import Path

import pytest

import agentrt
from agentrt import Agent, ConfigError, ModelError, Response, RunContext, ToolCall, Usage, extend
from agentrt.history.transcript import CHECKPOINTED
from agentrt.testing import ScriptedModel, call

PACKAGE = Path(agentrt.__file__).parent
FILES = sorted([*PACKAGE.glob("middleware/**/*.py"), *PACKAGE.glob("guards/**/*.py")])


def attributes():
    """Every `owner.name` in the layers and guards, as the file's name, the owner's source and the name."""
    for path in FILES:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Attribute):
                yield path.name, ast.unparse(node.value), node.attr


def test_they_touch_no_private_attribute_of_another_object():
    private = [
        (file, owner, name) for file, owner, name in attributes() if re.match("_(?!_)", name) and owner != "self"
    ]
    assert private == []


def test_they_use_only_what_the_run_context_declares():
    used = {name for _, owner, name in attributes() if owner in ("ctx", "self._ctx")}
    assert "transcript" in used
    assert used <= {*RunContext.__annotations__, *vars(RunContext)}


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """The layers and guards in a package `my_app`, with only their imports of each other changed."""
    for path in FILES:
        target = tmp_path / "my_app" / path.relative_to(PACKAGE)
        target.parent.mkdir(parents=True, exist_ok=True)
        source = re.sub(r"from agentrt\.(middleware|guards)\b", r"from my_app.\1", path.read_text("utf-8"))
        target.write_text(source, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "my_app"]:
        del sys.modules[name]
    for name in [name for name in CHECKPOINTED if name.partition(".")[0] == "my_app"]:
        del CHECKPOINTED[name]


async def test_copies_of_the_layers_work_in_place_of_the_originals(copied):
    mine = importlib.import_module("my_app.middleware")

    def stack(layers):
        copies = [getattr(mine, type(layer).__name__)() for layer in layers]
        return [mine.Cache(mine.MemoryCache()), *copies, mine.RateLimiter(max_concurrency=1)]

    model = ScriptedModel([ModelError("busy", retryable=True), "many", '{"value": 3}'])
    agent = Agent(model, stack=stack, output_type=int)
    assert (await agent.run("How many?")).output == 3
    assert (await agent.run("How many?")).output == 3
    assert len(model.requests) == 3


async def test_a_copy_of_a_guard_works(copied):
    boredom = importlib.import_module("my_app.guards.boredom").boredom
    notes = []

    async def watching(ctx):
        notes.append(boredom(ctx))

    model = ScriptedModel([call("nope"), call("nope"), call("nope"), "I give up."])
    await Agent(model, guards=[watching], config={"boredom": True}).run("Go")
    assert "in 3 turns" in notes[-1].text


def test_the_contract_allows_the_command_line_exactly_the_modules_that_have_an_all():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text("utf-8"))
    contracts = project["tool"]["importlinter"]["contracts"]
    (contract,) = [each for each in contracts if "agentrt.cli" in each.get("source_modules", ())]
    allowed = {rule.partition(" -> ")[2] for rule in contract["allowed_imports"]}
    public = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        for path in PACKAGE.rglob("*.py")
        if "\n__all__ = " in path.read_text("utf-8")
    }
    assert allowed == public | {"agentrt.cli", "agentrt.cli.**"}


async def test_a_reply_goes_to_bytes_and_back():
    reply = Response("Hi \ud800", tool_calls=[ToolCall("a", "add", {"n": 2**70})], usage=Usage(3, output_tokens=1))
    assert await extend.load_reply(await extend.dump_reply(reply)) == reply


async def test_bytes_that_hold_no_reply_are_refused():
    for data in (b"", b"[]", await extend.dump_reply(extend.Note("Not a reply."))):
        with pytest.raises(ConfigError):
            await extend.load_reply(data)


def test_a_warning_shows_its_fields_and_not_the_text_of_its_error(caplog):
    with caplog.at_level(logging.WARNING, "agentrt"):
        extend.log_warning("lookup_failed", KeyError("a secret"), run_id="r1")
    assert "lookup_failed" in caplog.text
    assert "KeyError" in caplog.text
    assert "r1" in caplog.text
    assert "a secret" not in caplog.text
