"""A PostgreSQL server of the tests' own, on a socket in a temporary folder, and a PgBouncer for it."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from agentrt.stores import PostgresStore, SQLiteStore
from tests.support.programs import require

USER = "postgres" if os.geteuid() == 0 else None  # The servers refuse to run as root.


class Postgres:
    def __init__(self, folder):
        self.folder, self.bin, self.numbers = folder, Path(require("initdb")).resolve().parent, count()
        self.options = "-c listen_addresses=''"

    def call(self, program, *arguments):
        command = [self.bin / program, *arguments]
        return subprocess.run(command, user=USER, cwd=self.folder, check=True, capture_output=True, text=True).stdout

    def control(self, action):
        options = f"-k {self.folder} {self.options} -c fsync=off"
        self.call("pg_ctl", action, "-D", "data", "-l", "log", "-m", "immediate", "-o", options)

    def new_database(self):
        name = f"test{next(self.numbers)}"
        self.call("createdb", "-h", self.folder, "-U", "agentrt", name)
        return f"postgresql://agentrt@/{name}?host={self.folder}"


@contextmanager
def postgres_server():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder)
        if os.geteuid() == 0:
            shutil.chown(folder, "postgres")
        server.call("initdb", "-D", "data", "-U", "agentrt", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        server.control("start")
        try:
            yield server
        finally:
            server.control("stop")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def pgbouncer_for(server):
    """A PgBouncer in transaction mode, otherwise as it comes. Gives a function from a direct DSN to a pooled one."""
    folder = Path(server.folder)
    (folder / "users").write_text('"agentrt" ""\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={folder}\n"
        f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 6432\n"
        "auth_type = trust\nauth_file = users\npool_mode = transaction\n"
    )
    with subprocess.Popen([require("pgbouncer"), "-q", "pgbouncer.ini"], user=USER, cwd=folder) as process:
        try:
            while not (folder / ".s.PGSQL.6432").exists():
                assert process.poll() is None, "pgbouncer did not start"
                time.sleep(0.01)
            yield lambda dsn: f"{dsn}&port=6432"
        finally:
            process.kill()
            (folder / ".s.PGSQL.6432").unlink(missing_ok=True)


def store_at(address, **options):
    return (PostgresStore if address.startswith("postgresql:") else SQLiteStore)(address, **options)
