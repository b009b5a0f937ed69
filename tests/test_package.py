import subprocess
import sys
import zipfile

from tests.test_docs import ROOT, blocks


def test_the_readmes_first_example_runs_from_a_wheel(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    assert (tmp_path / "agentrt/py.typed").exists()
    program = blocks(ROOT / "README.md")[0] + "import agentrt; print(agentrt.__file__)"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "COMPLETED: It shipped on Monday." in done.stdout and str(tmp_path) in done.stdout
