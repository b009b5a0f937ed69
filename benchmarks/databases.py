"""Empty databases for W6 and the durable table, in temporary folders. `TMPDIR` chooses the disk."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile

from venvs import BenchError

NewDatabase = Callable[[], str]
"""Makes an empty database and gives its address."""


class NoPostgres(Exception):
    """This machine has no PostgreSQL that the benchmark can start."""


def fsync_seconds() -> float:
    """What it takes to sync a page on the disk that holds the databases."""
    times = []
    with TemporaryFile(buffering=0) as file:
        for _ in range(50):
            file.write(bytes(4096))
            start = time.perf_counter()
            os.fsync(file.fileno())
            times.append(time.perf_counter() - start)
    return median(times)


@contextmanager
def sqlite() -> Iterator[NewDatabase]:
    numbers = count()
    with TemporaryDirectory() as folder:
        yield lambda: f"{folder}/bench{next(numbers)}.db"


def postgres_programs() -> Path:
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    if initdb := shutil.which("initdb", path=os.pathsep.join([os.environ.get("PATH", ""), *debian])):
        return Path(initdb).resolve().parent
    raise NoPostgres("initdb is not on the path")


def postgres_user() -> str | None:
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres").pw_name
    except KeyError:
        raise NoPostgres("it cannot run as root, and there is no user named postgres") from None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def postgres() -> Iterator[NewDatabase]:
    """A server on loopback with the default settings, so every commit is synced."""
    programs, user = postgres_programs(), postgres_user()
    port, password, numbers = free_port(), secrets.token_hex(), count()
    server = f"postgresql://bench:{password}@127.0.0.1:{port}"

    def call(program: str, *arguments: str) -> None:
        command, env = [programs / program, *arguments], {"PGPASSWORD": password}
        done = subprocess.run(command, user=user, cwd=folder, env=env, capture_output=True, text=True)
        if done.returncode:
            log = Path(folder, "log")
            raise BenchError(f"{program} failed:\n{done.stderr}{log.read_text()[-2000:] if log.exists() else ''}")

    def new_database() -> str:
        name, client = f"bench{next(numbers)}", ("-h", "127.0.0.1", "-p", str(port), "-U", "bench")
        call("createdb", *client, name)
        call("psql", *client, "-X", "-c", "CHECKPOINT", name)  # So that no sample pays for an earlier one's writes.
        return f"{server}/{name}"

    with TemporaryDirectory() as folder, ExitStack() as stack:
        Path(folder, "password").write_text(password)
        if user:
            shutil.chown(folder, user)
            shutil.chown(Path(folder, "password"), user)
        access = ("-U", "bench", "-A", "scram-sha-256", "--pwfile=password")
        call("initdb", "-D", "data", *access, "-E", "UTF8", "--locale=C")
        call("pg_ctl", "start", "-D", "data", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
        stack.callback(call, "pg_ctl", "stop", "-D", "data", "-m", "immediate")
        yield new_database
