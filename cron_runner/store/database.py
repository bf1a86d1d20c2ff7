"""The store's tables and transactions.

Transactions run one at a time, so rows become visible in the order of their ids. Times are
seconds since the epoch, and amounts are text, so that they stay exact.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from cron_runner.store.engine import Engine, StoreError

FORMAT_VERSION = 1

_TABLES = """
CREATE TABLE charges (
    id {serial_key}, at DOUBLE PRECISION NOT NULL, kind TEXT NOT NULL,
    job TEXT NOT NULL, chain TEXT NOT NULL, server TEXT NOT NULL, cost TEXT NOT NULL, usd TEXT
);
CREATE INDEX charges_by_time ON charges (at);
CREATE INDEX charges_by_chain ON charges (chain);
CREATE TABLE tallies (
    key TEXT PRIMARY KEY, through BIGINT NOT NULL, spent TEXT NOT NULL,
    ends_at DOUBLE PRECISION NOT NULL
);
CREATE TABLE runs (
    run_id TEXT PRIMARY KEY, job TEXT NOT NULL, chain TEXT NOT NULL, continues TEXT UNIQUE,
    started_at DOUBLE PRECISION NOT NULL, status TEXT NOT NULL, spend TEXT, answer TEXT
);
CREATE INDEX runs_by_job ON runs (job, started_at);
CREATE INDEX live_runs ON runs (chain) WHERE status = 'running';
CREATE TABLE schedules (
    job TEXT PRIMARY KEY, schedule TEXT NOT NULL,
    owed_since DOUBLE PRECISION NOT NULL, handled_through DOUBLE PRECISION NOT NULL
);
CREATE TABLE slots (job TEXT, slot DOUBLE PRECISION, PRIMARY KEY (job, slot));
CREATE TABLE pauses (job TEXT PRIMARY KEY, reason TEXT NOT NULL);
CREATE TABLE failures (job TEXT PRIMARY KEY, in_a_row INTEGER NOT NULL);
CREATE TABLE marks (key TEXT PRIMARY KEY)
"""


class Store:
    """Connects, and creates its tables, on first use."""

    def __init__(self, state_dir: Path, url: str = "") -> None:
        self._state_dir = state_dir
        self._url = url
        self._engine: Engine | None = None
        self._is_open = False
        self._in_transaction = False

    @property
    def unflushed_files(self) -> Sequence[Path]:
        return self._engine.unflushed_files if self._engine else ()

    def transaction(self) -> AbstractContextManager[None]:
        """Inside another, it is part of that one."""
        return nullcontext() if self._in_transaction else self._outermost()

    def scan(self, sql: str, *parameters: Any) -> Iterable[Any]:
        """Rows one by one, inside the caller's transaction."""
        assert self._engine and self._in_transaction
        return self._engine.execute(sql, parameters)

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        with self.transaction():
            return list(self.scan(sql, *parameters))

    def value(self, sql: str, *parameters: Any) -> Any:
        return next((row[0] for row in self.rows(sql, *parameters)), None)

    def run(self, sql: str, *parameters: Any) -> None:
        with self.transaction():
            self.scan(sql, *parameters)

    def is_first(self, key: str) -> bool:
        """True once for each key, among all who share the store."""
        with self.transaction():
            is_new = not self.rows("SELECT 1 FROM marks WHERE key = ?", key)
            self.run("INSERT INTO marks VALUES (?) ON CONFLICT DO NOTHING", key)
            return is_new

    def try_lock(self, job: str) -> bool:
        with self.transaction():
            assert self._engine
            return self._engine.try_lock(job)

    def close(self) -> None:
        if self._engine and self._is_open:
            self._engine.close()
        self._is_open = False

    @contextmanager
    def _outermost(self) -> Iterator[None]:
        engine = self._engine = self._engine or _engine(self._state_dir, self._url)
        try:
            if not self._is_open:
                self._open(engine)
            with self._exclusively(engine):
                yield
        except engine.errors as error:
            reason = " ".join(str(error).split())
            raise StoreError(f"the store ({engine.name}) cannot be used: {reason}") from None

    @contextmanager
    def _exclusively(self, engine: Engine) -> Iterator[None]:
        try:
            engine.begin()
            self._in_transaction = True
            yield
            engine.execute("COMMIT")
        except BaseException:
            with suppress(*engine.errors):
                engine.execute("ROLLBACK")
            raise
        finally:
            self._in_transaction = False

    def _open(self, engine: Engine) -> None:
        engine.connect()
        with self._exclusively(engine):
            engine.execute("CREATE TABLE IF NOT EXISTS cron_runner (format_version INTEGER)")
            version = self.value("SELECT format_version FROM cron_runner")
            if version is None:
                for statement in _TABLES.format(serial_key=engine.serial_key).split(";"):
                    engine.execute(statement)
                engine.execute("INSERT INTO cron_runner VALUES (?)", [FORMAT_VERSION])
            elif version != FORMAT_VERSION:
                raise StoreError(
                    f"the store ({engine.name}) has format {version}, and this release reads "
                    f"{FORMAT_VERSION}; upgrade cron-runner"
                )
        self._is_open = True


def _engine(state_dir: Path, url: str) -> Engine:
    if not url:
        from cron_runner.store.sqlite import Sqlite

        return Sqlite(state_dir)
    try:
        from cron_runner.store.postgres import Postgres
    except ImportError:
        raise StoreError("a postgresql:// store needs the extra `postgres`; install it") from None
    return Postgres(url)
