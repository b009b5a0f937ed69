"""Where the server and the model are kept, and getting them when they are missing."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from .process import running

EXAMPLES = Path(__file__).resolve().parents[1]


class Unavailable(Exception):
    """The server or the model could not be downloaded. No other failure raises this."""


@dataclass(frozen=True)
class Cache:
    root: Path

    @property
    def model(self) -> Path:
        """Renamed into place once it is whole."""
        return self.root / "granite-4.0-350m-q8_0.gguf"

    @property
    def prefix(self) -> Path:
        return self.root / "llama.cpp"

    @property
    def server(self) -> Path:
        return self.prefix / "bin" / "llama-server"

    @property
    def installed(self) -> Path:
        """Written last, since a conda prefix holds its own path and cannot be renamed into place."""
        return self.prefix / ".installed"

    @property
    def scratch(self) -> Path:
        """Downloads, their caches and unfinished files."""
        return self.root / "scratch"

    def has_server(self) -> bool:
        return self.installed.exists() and self.server.exists()


def ensure() -> Cache:
    """Return the cache, filled. Only what it lacks is fetched, so a full one needs no network."""
    root = os.environ.get("AGENTRT_MODEL_DIR") or EXAMPLES.parents[1] / ".cache" / "local-model"
    cache = Cache(Path(root).expanduser().resolve())
    if not (cache.has_server() and cache.model.exists()):
        _fetch(cache)
    return cache


def _fetch(cache: Cache) -> None:
    # A child process keeps the download libraries' threads, sockets and warnings out of the caller.
    command = [sys.executable, "-W", "ignore", "-m", "local_model.fetch", str(cache.root)]
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(EXAMPLES), os.environ.get("PYTHONPATH")])),
        "HF_HOME": str(cache.scratch / "huggingface"),
        "HF_HUB_CACHE": str(cache.scratch / "huggingface" / "hub"),
        "HF_XET_CACHE": str(cache.scratch / "huggingface" / "xet"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    with running(command, env=env, stdout=subprocess.PIPE) as child:
        reason, _ = child.communicate()
    if child.returncode == os.EX_UNAVAILABLE:
        raise Unavailable(" ".join(reason.decode(errors="replace").split()))
    if child.returncode:
        raise RuntimeError(f"Setting up {cache.root} failed with exit status {child.returncode}; see the error above.")
