"""The connection to the store: reads, transactions, and a job's lock.

Transactions run one at a time, so rows become visible in the order of their ids. A read outside a
transaction takes no lock, and never waits for one. A lost connection is made again at the next use.
"""

import fcntl
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeVar

from cron_runner.store import tables
from cron_runner.store.engine import ConnectionLost, Engine, StoreDamaged, StoreError, unusable
from cron_runner.store.sqlite import Sqlite

T = TypeVar("T")

_RELOCK_PAUSES = (0, 0.05, 0.2, 0.5)
"""A server frees the locks of a dropped connection a moment after it says so."""


class Store:
    """Connects, and creates or migrates its tables, on first use."""

    def __init__(self, state_dir: Path, url: str = "") -> None:
        self.has_lost_lock = False
        """Another host took the job's lock while our connection was down."""
        self._state_dir = state_dir
        self._url = url
        self._is_ready = False
        self._in_transaction = False
        self._lock_file: IO[bytes] | None = None
        self._locked_job: str | None = None
        self._live_run: str | None = None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Exclude every other writer. Inside another transaction, this is part of that one."""
        if self._in_transaction:
            yield
            return
        with self._errors_explained():
            self._when_connected(self._engine.begin)
            with self._committing():
                yield

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        if self._in_transaction:
            return list(self._engine.execute(sql, parameters))
        with self._errors_explained():
            return self._when_connected(lambda: list(self._engine.execute(sql, parameters)))

    def scan(self, sql: str, *parameters: Any) -> Iterator[Any]:
        """Yield rows one by one, where there may be too many to hold."""
        with self._errors_explained():
            yield from self._when_connected(lambda: self._engine.execute(sql, parameters))

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def run(self, sql: str, *parameters: Any) -> None:
        with self.transaction():
            self._engine.execute(sql, parameters)

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.transaction():
            self._engine.execute_many(sql, list(rows))

    def version(self) -> object:
        """Return a value that changes when another process writes, or None if that is not known."""
        with self._errors_explained():
            return self._when_connected(self._engine.version)

    def mark(self, key: str) -> bool:
        """Set a mark. Return True if nobody who shares the store had set it before."""
        with self.transaction():
            is_new = not self.rows("SELECT 1 FROM marks WHERE key = ?", key)
            self.run("INSERT INTO marks VALUES (?) ON CONFLICT DO NOTHING", key)
            return is_new

    def try_lock(self, job: str) -> bool:
        """Take a job's lock, until `unlock` or the death of this process.

        On this host the lock is a file, so that it holds whatever happens to the store.
        """
        folder = self._state_dir / "locks"
        folder.mkdir(exist_ok=True)
        self._lock_file = (folder / job).open("ab")
        with self.transaction(), suppress(BlockingIOError):
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if self._engine.try_lock(job):
                self._locked_job = job
                return True
        self.unlock()
        return False

    def unlock(self) -> None:
        if self._locked_job and self._engine.is_connected():
            with suppress(StoreError, *self._engine.errors):  # then the connection took it along
                self._engine.unlock()
        if self._lock_file:
            self._lock_file.close()
        self._locked_job = self._lock_file = None

    def show_alive(self, run_id: str) -> None:
        """Show other hosts that a run is going on, until `close` or the death of this process."""
        with self.transaction():
            self._engine.show_alive(run_id)
        self._live_run = run_id

    def alive_among(self, run_ids: Collection[str]) -> set[str]:
        """Leave out the runs that are known to be dead, such as that of a pod that was killed."""
        with self._errors_explained():
            return self._when_connected(lambda: self._engine.alive_among(run_ids))

    def verify(self) -> None:
        """Read the whole store, and raise `StoreDamaged` if it is corrupt."""
        with self._errors_explained():
            self._when_connected(self._engine.verify)

    def set_aside(self) -> str | None:
        """Move a damaged store out of the way, and return where it went."""
        self._is_ready = False
        return self._engine.set_aside()

    def close(self) -> None:
        self._live_run = None
        self.unlock()
        if "_engine" in vars(self):
            self._engine.close()

    @cached_property
    def _engine(self) -> Engine:
        if not self._url:
            return Sqlite(self._state_dir)
        try:
            from cron_runner.store.postgres import Postgres  # optional, and 80 ms to import
        except ImportError:
            message = "a postgresql:// store needs the extra `postgres`; install it"
            raise StoreError(message) from None
        return Postgres(self._url)

    @contextmanager
    def _committing(self) -> Iterator[None]:
        self._in_transaction = True
        try:
            yield
            self._engine.execute("COMMIT")
        except BaseException:
            with suppress(*self._engine.errors):
                self._engine.execute("ROLLBACK")
            raise
        finally:
            self._in_transaction = False

    def _when_connected(self, action: Callable[[], T]) -> T:
        """Run a statement that is safe to repeat. A dropped connection shows only when used."""
        engine = self._engine
        if self._in_transaction:
            return action()
        if self._is_ready and engine.is_connected():
            try:
                return action()
            except engine.errors:
                if engine.is_connected():
                    raise
        self._connect()
        return action()

    def _connect(self) -> None:
        self._is_ready = False
        self._engine.connect()
        if not tables.is_current(self._engine):
            self._engine.begin()
            with self._committing():
                tables.make_current(self._engine)
        if self._live_run:
            self._engine.show_alive(self._live_run)
        if self._locked_job and not self._lock_again(self._locked_job):
            self._locked_job, self.has_lost_lock = None, True
        self._is_ready = True

    def _lock_again(self, job: str) -> bool:
        for pause in _RELOCK_PAUSES:
            time.sleep(pause)
            if self._engine.try_lock(job):
                return True
        return False

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        engine = self._engine
        try:
            yield
        except engine.errors as error:
            if engine.is_damage(error):
                self._is_ready = False
                reason = f"{error}; run `cron-runner recover`, which rebuilds it from the log"
                raise unusable(engine.name, reason, StoreDamaged) from None
            is_lost = self._is_ready and not engine.is_connected()
            raise unusable(engine.name, error, ConnectionLost if is_lost else StoreError) from None
