"""A child process that never outlives its `with` block, or this process."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

GRACE_S = 3


@contextmanager
def running(
    command: Sequence[str], *, env: Mapping[str, str], stdout: int | IO[bytes], stderr: int | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    # Detached from the terminal, so Ctrl-C interrupts only the caller, which then stops the child.
    child = subprocess.Popen(
        command, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, start_new_session=True
    )
    with child, _killed_if_we_die(child.pid):
        try:
            yield child
        finally:
            _stop(child)


def _stop(child: subprocess.Popen[bytes]) -> None:
    try:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(GRACE_S)
    finally:
        child.kill()
        child.wait()


@contextmanager
def _killed_if_we_die(pid: int) -> Iterator[None]:
    """SIGTERM, SIGHUP and SIGKILL skip `finally` blocks, but they close this pipe, which wakes the shell."""
    command = ["/bin/sh", "-c", f"read _; kill -KILL {pid}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True) as shell:
        try:
            yield
        finally:
            shell.kill()
