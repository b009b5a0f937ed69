"""Take samples. Each is a fresh worker process with a mock server of its own."""

import http.client
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import venvs
from databases import NewDatabase
from venvs import BenchError
from workloads import CAP_SECONDS

Sample = dict[str, Any]


class Subject(NamedTuple):
    target: str
    driver: str = "Driver"  # a class in the target's module
    new_database: NewDatabase | None = None  # called for each sample


@contextmanager
def mock_server() -> Iterator[int]:
    with subprocess.Popen([sys.executable, "-m", "server"], cwd=venvs.HERE, stdout=subprocess.PIPE) as server:
        assert server.stdout
        try:
            yield int(server.stdout.readline())
        finally:
            server.terminate()


def server_log(port: int) -> Sample:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", "/log")
        log: Sample = json.load(connection.getresponse())
    log["connections"] -= 1  # This one.
    return log


def sample(subject: Subject, name: str) -> Sample:
    """Run the workload or fault `name` once."""
    target, driver, new_database = subject
    venvs.prepare(target)  # Before the clock starts.
    env = venvs.ENVIRONMENT | ({"BENCH_DATABASE": new_database()} if new_database else {})
    with mock_server() as port:
        arguments = (f"drivers.{target}:{driver}", name, str(port))
        start = time.perf_counter()
        try:
            done = venvs.run(target, "worker.py", *arguments, env=env, capture_output=True, timeout=CAP_SECONDS + 30)
        except subprocess.TimeoutExpired:
            raise BenchError(f"{target} hung on {name}") from None
        process_wall = time.perf_counter() - start
        if done.returncode:
            raise BenchError(f"{target} crashed on {name}:\n{done.stderr[-2000:]}")
        log = server_log(port)
    output, _, last_line = done.stdout.rstrip().rpartition("\n")
    result: Sample = json.loads(last_line)
    if result["refused_hosts"]:
        raise BenchError(f"{target} tried to reach {result['refused_hosts']}")
    return result | log | {"process_wall": process_wall, "printed": output + done.stderr}


def interleaved(subjects: Sequence[Subject], name: str, repeat: int) -> dict[Subject, list[Sample]]:
    """Sample the subjects in turn, so that a busy spell does not land on one. One that hits the cap is not repeated."""
    results: dict[Subject, list[Sample]] = {subject: [] for subject in subjects}
    for _ in range(repeat):
        for subject, samples in results.items():
            if not any(s["capped"] for s in samples):
                samples.append(sample(subject, name))
    return results
