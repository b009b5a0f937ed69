import subprocess
import sys
import zipfile

import pytest

from tests.support.manual import ROOT, Terminal
from tests.test_manual import claude, looks_the_order_up, variables_for


@pytest.fixture
def unpacked_wheel(tmp_path):
    folder = tmp_path / "site-packages"
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    return folder


@pytest.mark.real_time
async def test_the_readmes_first_example_runs_from_a_wheel(unpacked_wheel, tmp_path):
    assert (unpacked_wheel / "agentrt/py.typed").exists()
    async with (
        claude(looks_the_order_up) as host,
        Terminal(ROOT / "README.md", tmp_path, PYTHONPATH=str(unpacked_wheel), **variables_for(host)) as terminal,
    ):
        assert await terminal.run("python shop.py") == "It shipped on Monday.\n"
        assert str(unpacked_wheel) in await terminal.run("python -c 'import agentrt; print(agentrt.__file__)'")
    assert b"shipped on Monday" in host.requests[1].body
