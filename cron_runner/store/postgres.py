"""A store that several hosts share. Its locks are PostgreSQL's advisory ones."""

import hashlib
import os
import socket
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psycopg

from cron_runner.store.engine import WAIT_SECONDS

# With these the server frees the locks of a host that has vanished or frozen.
_SESSION = f"""
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
    SET idle_in_transaction_session_timeout = '{WAIT_SECONDS}s'
"""


class Postgres:
    name = "PostgreSQL"
    errors: tuple[type[Exception], ...] = (psycopg.Error,)
    unflushed_files: Sequence[Path] = ()
    serial_key = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"

    def __init__(self, url: str) -> None:
        self._url = url
        self._deadline: threading.Timer | None = None

    def connect(self) -> None:
        self._connection = psycopg.connect(self._url, autocommit=True, connect_timeout=10)
        self._start_clock()
        self.execute(_SESSION)

    def begin(self) -> None:
        self._start_clock()
        # Each statement must see what was committed while this one waited for the lock.
        self.execute(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({_key('store')})"
        )

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Any]:
        try:
            return self._connection.execute(sql.replace("?", "%s"), parameters or None)
        finally:
            if sql in ("COMMIT", "ROLLBACK"):
                self._stop_clock()

    def try_lock(self, job: str) -> bool:
        [(locked,)] = self.execute("SELECT pg_try_advisory_lock(?)", [_key(f"job {job}")])
        return bool(locked)

    def close(self) -> None:
        self._stop_clock()
        self._connection.close()

    def _start_clock(self) -> None:
        """A frozen server keeps its socket open, and psycopg would wait on it for good."""
        self._stop_clock()
        self._deadline = threading.Timer(WAIT_SECONDS, self._hang_up)
        self._deadline.daemon = True
        self._deadline.start()

    def _stop_clock(self) -> None:
        if self._deadline:
            self._deadline.cancel()

    def _hang_up(self) -> None:
        with (
            suppress(OSError, psycopg.Error),
            socket.socket(fileno=os.dup(self._connection.fileno())) as link,
        ):
            link.shutdown(socket.SHUT_RDWR)


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"cron-runner {name}".encode()).digest()[:7])
