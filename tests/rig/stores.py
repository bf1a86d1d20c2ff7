"""Ways to lose a home's store, on either engine, done from outside the product."""

import sqlite3
from contextlib import closing, contextmanager

import psycopg

from cron_runner.store.database import Store


class StoreHarm:
    def __init__(self, home, url):
        self._url = url
        self._file = home.path / "state/store.sqlite"
        self._backup = home.path.parent / f"{home.path.name}-backup.sqlite"

    def delete(self):
        if self._url:
            self._run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        else:
            self._file.unlink(missing_ok=True)

    def empty(self):
        if self._url:
            self._run(f"TRUNCATE {', '.join(self._tables())} RESTART IDENTITY")
        else:
            self._file.write_bytes(b"")

    def clear_tables(self):
        self._run("".join(f"DELETE FROM {table};" for table in self._tables()))

    def clear_charges(self):
        self._run("DELETE FROM charges")

    def back_up(self):
        if self._url:
            copies = (f"CREATE TABLE backup.{name} AS TABLE {name};" for name in self._tables())
            start = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; DROP SCHEMA IF EXISTS backup CASCADE"
            self._run(f"{start}; CREATE SCHEMA backup; {''.join(copies)}")
        else:
            self._copy(self._file, self._backup)

    def restore(self):
        if self._url:
            tables = self._tables()
            copies = (f"INSERT INTO {t} OVERRIDING SYSTEM VALUE TABLE backup.{t};" for t in tables)
            self._run(f"TRUNCATE {', '.join(tables)}; {''.join(copies)}")
        else:
            self._copy(self._backup, self._file)

    def drop_connections(self):
        self._run(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )

    @contextmanager
    def locked(self):
        with closing(Store(self._file.parent, self._url or "")) as store, store.transaction():
            yield

    def _tables(self):
        if self._url:
            with psycopg.connect(self._url) as database:
                sql = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
                return [name for (name,) in database.execute(sql)]
        with closing(sqlite3.connect(self._file)) as database:
            sql = "SELECT name FROM sqlite_master WHERE type = 'table'"
            return [name for (name,) in database.execute(sql)]

    def _run(self, script):
        if self._url:
            with psycopg.connect(self._url) as database:
                database.execute(script)
        else:
            with closing(sqlite3.connect(self._file)) as database:
                database.executescript(f"BEGIN IMMEDIATE; {script}; COMMIT")

    def _copy(self, source, target):
        with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
            one.backup(other)
