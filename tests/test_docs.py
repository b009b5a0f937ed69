"""Every Python block in the docs runs. The blocks of one page share their names.

A page whose blocks are whole files is followed by `test_manual.py` instead.
"""

import ast
import asyncio
import inspect
import re

import pytest

from tests.support.manual import ROOT, blocks, files

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WITH_EXAMPLES = [page for page in PAGES if blocks(page) and not files(page)]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GROQ_API_KEY"):  # Hosted models are built, never called.
        monkeypatch.setenv(variable, "not-a-key")
    names = {"__name__": "__main__"}
    with asyncio.Runner() as runner:
        for block in blocks(page):
            outcome = eval(compile(block, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
            if inspect.iscoroutine(outcome):
                runner.run(outcome)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_no_block_on_a_page_of_files_is_left_unrun():
    pages = [page for page in PAGES if files(page)]
    followed = (ROOT / "tests/test_manual.py").read_text() + (ROOT / "tests/test_package.py").read_text()
    for page in pages:
        assert len(files(page)) == len(blocks(page)), page.name
        assert page.name in followed


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
