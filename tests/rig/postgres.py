"""A PostgreSQL server of the tests' own, on loopback, which they may stop and start."""

import os
import shutil
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg

from tests.rig.home import free_port


def find_programs():
    """Debian keeps the server's programs off PATH."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(each).parent for each in found if each), None)


class Postgres:
    def __init__(self):
        self._programs = find_programs()
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._folder = Path(tempfile.mkdtemp(prefix="cron-runner-postgres-"))
        self._port = free_port()
        self._numbers = count()
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=tester", "--encoding=UTF8")
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        settings = f"-p {self._port} -h 127.0.0.1 -k {self._folder} -F"
        self._run("pg_ctl", "start", "-o", settings, "-l", self._folder / "server.log")

    def stop(self):
        if (self._folder / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-m", "immediate")

    def new_database(self):
        server, name = (
            f"postgresql://tester:hunter2-pw@127.0.0.1:{self._port}",
            f"d{next(self._numbers)}",
        )
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder, *arguments]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)
