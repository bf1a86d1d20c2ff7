"""The embedded store: one SQLite file, and a lock file for each job."""

import fcntl
import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cron_runner.store.engine import WAIT_SECONDS


class Sqlite:
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
    serial_key = "INTEGER PRIMARY KEY"

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "store.sqlite"
        self._locks = state_dir / "locks"
        self._opened = ExitStack()
        self.name = str(self._path)
        self.unflushed_files: Sequence[Path] = [Path(f"{self._path}-wal")]

    def connect(self) -> None:
        if not self._path.exists():
            self._create()
        self._connection = sqlite3.connect(self._path, timeout=WAIT_SECONDS, isolation_level=None)
        self._opened.callback(self._connection.close)
        self._connection.execute("PRAGMA synchronous = NORMAL")

    def begin(self) -> None:
        self._connection.execute("BEGIN IMMEDIATE")

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Any]:
        return self._connection.execute(sql, parameters)

    def try_lock(self, job: str) -> bool:
        self._locks.mkdir(exist_ok=True)
        file = self._opened.enter_context((self._locks / job).open("ab"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        self._opened.close()

    def _create(self) -> None:
        """Two processes that both switch a new file to WAL fail at once, so each makes its own."""
        draft = self._path.with_suffix(f".{os.getpid()}")
        draft.touch(0o600)
        try:
            connection = sqlite3.connect(draft)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.close()
            os.link(draft, self._path)
        except FileExistsError:
            pass
        finally:
            draft.unlink()
