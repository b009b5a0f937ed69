"""A PostgreSQL server of the tests' own, on a socket in a temporary folder."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from agentrt.stores import PostgresStore, SQLiteStore
from tests.support.programs import require


class Postgres:
    def __init__(self, folder):
        self.folder, self.bin, self.numbers = folder, Path(require("initdb")).resolve().parent, count()

    def call(self, program, *arguments):
        user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        command = [self.bin / program, *arguments]
        return subprocess.run(command, user=user, cwd=self.folder, check=True, capture_output=True, text=True).stdout

    def control(self, action):
        options = f"-k {self.folder} -c listen_addresses='' -c fsync=off"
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


def store_at(address, **options):
    return (PostgresStore if address.startswith("postgresql:") else SQLiteStore)(address, **options)
