"""mypy and pyright find the same mistakes in a user's program, and none in the manual's example."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = Path(__file__).with_name("typed_program.py")


def output_of(*arguments):
    environment = {**os.environ, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # Or it asks PyPI for a newer version.
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True).stdout


def mypy(*paths):
    found = [json.loads(line) for line in output_of("mypy", "--output=json", *paths).splitlines() if line]
    return {(Path(each["file"]).name, each["line"]) for each in found if each["severity"] == "error"}


def pyright(*paths):
    report = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable, *paths))
    return {(Path(each["file"]).name, each["range"]["start"]["line"] + 1) for each in report["generalDiagnostics"]}


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_exactly_the_wrong_lines_are_errors(checker, tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/typing.md").read_text(), re.DOTALL)
    manual = tmp_path / "manual.py"
    manual.write_text("async def main() -> None:\n" + textwrap.indent(example, "    "))
    lines = enumerate(PROGRAM.read_text().splitlines(), 1)
    wrong = {(PROGRAM.name, number) for number, line in lines if line.endswith("# wrong")}
    assert checker(PROGRAM, manual) == wrong
