"""The little that differs between SQLite and PostgreSQL."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

WAIT_SECONDS = 20


class StoreError(Exception):
    """The store cannot be used, so no paid call may be sent."""


class Engine(Protocol):
    name: str
    errors: tuple[type[Exception], ...]
    unflushed_files: Sequence[Path]
    """Where a commit may still wait in the system's cache."""
    serial_key: str
    """The type of a primary key that counts up by itself."""

    def connect(self) -> None: ...

    def begin(self) -> None:
        """Start a transaction that excludes every other."""

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Any]: ...

    def try_lock(self, job: str) -> bool:
        """Take a job's lock, which is held until `close` or the death of this process."""

    def close(self) -> None: ...
