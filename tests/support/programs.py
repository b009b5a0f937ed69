"""Programs that some tests need."""

import os
import shutil
from pathlib import Path

import pytest

CACHE = Path(__file__).parents[2] / ".cache"


def require(name):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    installed = str(CACHE / name / "bin")  # Where .ci/install puts it.
    if path := shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), installed, *debian, "/usr/sbin"])):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the path")
