"""One venv a target, under `.cache/bench/`, made on first use. Delete one to move it to the latest versions."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from targets import LOCKED, PACKAGES

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent
CACHE = CHECKOUT / ".cache"
ENVIRONMENT = {  # All that a measured process gets: no keys, no proxies, no telemetry.
    "AGNO_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
}

prepared: dict[str, Path] = {}


class BenchError(Exception):
    """A measurement could not be made."""


def installer(module: str, *arguments: str | Path) -> None:
    command = [sys.executable, "-m", module, *arguments, "--quiet", "--cache-dir", CACHE / module]
    if subprocess.run(command, stdout=sys.stderr, cwd=CHECKOUT).returncode:
        raise BenchError(f"Could not run: {' '.join(map(str, command))}")


def prepare(target: str) -> Path:
    """The target's venv. agentrt is installed afresh from the checkout, once for each run of the benchmark."""
    if target not in prepared:
        print(f"Preparing the {target} venv ...", file=sys.stderr)
        if not find_spec("uv"):
            installer("pip", "install", "--disable-pip-version-check", "uv")
        venv = CACHE / "bench" / target
        arguments = [re.sub(r"^agentrt\b", ".", package) for package in PACKAGES[target]]
        if arguments != PACKAGES[target]:
            arguments += ["--reinstall-package", "agentrt"]
        if target in LOCKED:
            arguments += ["--constraint", "requirements.lock"]
        installer("uv", "venv", "--allow-existing", "--python", sys.executable, venv)
        installer("uv", "pip", "install", "--compile-bytecode", "--python", venv / "bin/python", *arguments)
        prepared[target] = venv
    return prepared[target]


def site_packages(target: str) -> Path:
    return prepare(target) / f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"


def run(
    target: str, script: str, *arguments: str, env: dict[str, str] = ENVIRONMENT, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Run a script of this folder in the target's venv. `options` go to `subprocess.run`."""
    command = [prepare(target) / "bin/python", HERE / script, *arguments]
    return subprocess.run(command, env=env, text=True, **options)
