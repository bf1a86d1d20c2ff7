"""A store that several hosts share. Its locks are PostgreSQL's advisory ones."""

import hashlib
import os
import socket
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg

from cron_runner.store.engine import WAIT_SECONDS, Engine, unusable

RECONNECT_SECONDS = 10
"""How long a server that drops us is given to come back."""

# The keepalives free the locks of a host that has vanished. A run is idle during a long call, and
# must not lose its lock for that; PostgreSQL has had `idle_session_timeout` since version 14.
_SESSION = f"""
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
    SET idle_in_transaction_session_timeout = '{WAIT_SECONDS}s';
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'
"""
_HELD_LOCKS = """
    SELECT (classid::bigint << 32) | objid::bigint FROM pg_locks WHERE locktype = 'advisory'
"""


class Postgres(Engine):
    name = "PostgreSQL"
    errors: tuple[type[Exception], ...] = (psycopg.Error,)
    serial_key = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"

    def __init__(self, url: str) -> None:
        self._url = url
        self._is_open = False
        self._deadline: float | None = None
        self._closed = threading.Event()

    def connect(self) -> None:
        retry_seconds = RECONNECT_SECONDS if self._is_open else 0
        self.close()
        self._connection = self._connect_with_retries(until=time.monotonic() + retry_seconds)
        self._is_open, self._closed = True, threading.Event()
        threading.Thread(target=self._watch, args=[self._closed], daemon=True).start()
        self.execute(_SESSION)

    def is_connected(self) -> bool:
        return self._is_open and not self._connection.closed

    def is_damage(self, error: Exception) -> bool:
        return isinstance(error, psycopg.errors.UndefinedTable)

    def begin(self) -> None:
        # Each statement must see what was committed while this one waited for the lock.
        self.execute(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({_key('store')})"
        )

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Any]:
        with self._timed():
            return self._connection.execute(sql.replace("?", "%s"), parameters or None)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._timed():
            self._connection.cursor().executemany(sql.replace("?", "%s"), rows)

    def tables(self) -> set[str]:
        sql = "SELECT relname FROM pg_class WHERE relkind = 'r' AND pg_table_is_visible(oid)"
        return {name for (name,) in self.execute(sql)}

    def try_lock(self, job: str) -> bool:
        [(locked,)] = self.execute("SELECT pg_try_advisory_lock(?)", [_key(f"job {job}")])
        return bool(locked)

    def show_alive(self, run_id: str) -> None:
        self.execute("SELECT pg_advisory_lock_shared(?)", [_key(f"run {run_id}")])

    def alive_among(self, run_ids: Collection[str]) -> set[str]:
        held = {key for (key,) in self.execute(_HELD_LOCKS)}
        return {run_id for run_id in run_ids if _key(f"run {run_id}") in held}

    def unlock(self) -> None:
        self.execute("SELECT pg_advisory_unlock_all()")

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._closed.set()
            self._connection.close()

    def _connect_with_retries(self, until: float) -> psycopg.Connection[Any]:
        while True:
            try:
                return psycopg.connect(self._url, autocommit=True, connect_timeout=10)
            except psycopg.OperationalError:
                if time.monotonic() >= until:
                    raise
            time.sleep(0.2)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        self._deadline = time.monotonic() + WAIT_SECONDS
        try:
            yield
        except psycopg.OperationalError:
            if time.monotonic() >= self._deadline:
                raise unusable(self.name, f"no answer came in {WAIT_SECONDS} s") from None
            raise
        finally:
            self._deadline = None

    def _watch(self, closed: threading.Event) -> None:
        """Disconnect from a frozen server, for which psycopg would wait forever."""
        while not closed.wait(1):
            if (deadline := self._deadline) and time.monotonic() > deadline:
                with (
                    suppress(OSError, psycopg.Error),
                    socket.socket(fileno=os.dup(self._connection.fileno())) as link,
                ):
                    link.shutdown(socket.SHUT_RDWR)


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"cron-runner {name}".encode()).digest()[:7])
