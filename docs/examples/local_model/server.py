"""Run llama-server on a free loopback port for the length of a `with` block."""

import http.client
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import IO

from .cache import ensure
from .process import running

HOST = "127.0.0.1"
NAME = "granite"
START_TIMEOUT_S = 120


@dataclass(frozen=True)
class Server:
    base_url: str
    name: str
    process: subprocess.Popen[bytes]


@contextmanager
def serve(context: int = 4096) -> Iterator[Server]:
    """Serve the model with a window of `context` tokens, fetching it first if need be.

    Raises `Unavailable` if it cannot be downloaded, and `RuntimeError` if it cannot be set up or started.
    """
    if context < 1:
        raise ValueError(f"context must be at least 1 token, not {context}")
    cache = ensure()
    port = _free_port()
    command = [str(cache.server), "--model", str(cache.model), "--alias", NAME, "--offline"]
    command += ["--host", HOST, "--port", str(port)]
    command += ["--ctx-size", str(context), "--parallel", "1", "--threads", str(_threads())]
    command += ["--temp", "0"]  # For a request that sets none. A model this small goes astray when it samples.
    # llama-server also takes settings from LLAMA_* variables, which were meant for some other server.
    env = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    env["LLAMA_CACHE"] = str(cache.root)
    with tempfile.TemporaryFile() as log, running(command, env=env, stdout=log, stderr=subprocess.STDOUT) as process:
        _wait_until_healthy(process, port, log)
        yield Server(f"http://{HOST}:{port}/v1", NAME, process)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def _threads() -> int:
    """Half the cores, so two servers fit: the threads wait on each other, and one without a core stalls them all."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(4, cores // 2))


def _wait_until_healthy(process: subprocess.Popen[bytes], port: int, log: IO[bytes]) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while not _is_healthy(port):
        if process.poll() is not None:
            raise RuntimeError(f"llama-server exited with status {process.returncode}. Its log ends:\n{_tail(log)}")
        if time.monotonic() > deadline:
            raise RuntimeError(f"llama-server was not ready after {START_TIMEOUT_S} s. Its log ends:\n{_tail(log)}")
        time.sleep(0.05)


def _is_healthy(port: int) -> bool:
    # http.client, unlike urllib, ignores proxy variables.
    with closing(http.client.HTTPConnection(HOST, port, timeout=2)) as connection:
        try:
            connection.request("GET", "/health")
            with connection.getresponse() as response:
                return response.status == 200
        except (OSError, http.client.HTTPException):
            return False


def _tail(log: IO[bytes]) -> str:
    log.seek(0)
    return "\n".join(log.read().decode(errors="replace").splitlines()[-15:])
