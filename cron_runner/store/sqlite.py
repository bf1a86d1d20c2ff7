"""The embedded store: one SQLite file."""

import fcntl
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cron_runner.store.engine import WAIT_SECONDS, Engine

_SIDE_FILES = ("-wal", "-shm")
_DAMAGE = ("malformed", "not a database", "no such table", "no such column")


class Sqlite(Engine):
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
    serial_key = "INTEGER PRIMARY KEY"

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "store.sqlite"
        self._opened_inode: int | None = None
        self.name = str(self._path)

    def connect(self) -> None:
        if not self._inode():
            self._create()
        self.close()  # only now: closing an emptied file would write its old WAL into it
        inode = self._inode()
        self._connection = sqlite3.connect(self._path, timeout=WAIT_SECONDS, isolation_level=None)
        self._opened_inode = inode
        # A power cut may then undo the last commits, which the log brings back.
        self._connection.execute("PRAGMA synchronous = NORMAL")

    def is_connected(self) -> bool:
        """Whether the open file is still the store. SQLite would go on using a deleted one."""
        return self._opened_inode is not None and self._opened_inode == self._inode()

    def is_damage(self, error: Exception) -> bool:
        return isinstance(error, sqlite3.Error) and any(words in str(error) for words in _DAMAGE)

    def begin(self) -> None:
        self._connection.execute("BEGIN IMMEDIATE")

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Any]:
        return self._connection.execute(sql, parameters)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self._connection.executemany(sql, rows)

    def version(self) -> object:
        return self._connection, *self.execute("PRAGMA data_version")

    def tables(self) -> set[str]:
        return {name for (name,) in self.execute("SELECT name FROM sqlite_master")}

    def verify(self) -> None:
        [(verdict,)] = self.execute("PRAGMA integrity_check(1)")
        if verdict != "ok":
            raise sqlite3.DatabaseError(f"it is malformed ({verdict})")

    def set_aside(self) -> str:
        target = f"{self._path}.damaged-{datetime.now(UTC):%Y%m%dT%H%M%S}"
        with self._folder_locked():
            for suffix in "", *_SIDE_FILES:
                with suppress(FileNotFoundError):
                    os.rename(f"{self._path}{suffix}", f"{target}{suffix}")
        self.close()
        return target

    def close(self) -> None:
        if self._opened_inode is not None:
            self._opened_inode = None
            self._connection.close()

    def _inode(self) -> int | None:
        """The file's identity, or None if it is missing or empty."""
        try:
            status = os.stat(self.name)
        except FileNotFoundError:
            return None
        return status.st_ino if status.st_size else None

    def _create(self) -> None:
        """Put a new file in place, already in WAL mode: two processes cannot both switch one."""
        draft = self._path.with_suffix(".new")
        with self._folder_locked():
            if self._inode():
                return
            draft.unlink(missing_ok=True)
            draft.touch(0o600)
            with closing(sqlite3.connect(draft)) as connection:
                connection.execute("PRAGMA journal_mode = WAL")
            for suffix in _SIDE_FILES:  # those of a lost store would corrupt the new one
                Path(f"{self._path}{suffix}").unlink(missing_ok=True)
            draft.replace(self._path)

    @contextmanager
    def _folder_locked(self) -> Iterator[None]:
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)
