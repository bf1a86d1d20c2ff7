"""The little that differs between SQLite and PostgreSQL."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Protocol

WAIT_SECONDS = 20


class StoreError(Exception):
    """The store cannot be used, so no paid call may be sent."""


class ConnectionLost(StoreError):
    """The connection broke inside a transaction, which may or may not have been committed."""


class StoreDamaged(StoreError):
    """The store is corrupt, or lacks a table. `cron-runner recover` rebuilds it."""


def unusable(name: str, reason: object, kind: type[StoreError] = StoreError) -> StoreError:
    return kind(f"the store ({name}) cannot be used: {' '.join(str(reason).split())}")


class Engine(Protocol):
    name: str
    errors: tuple[type[Exception], ...]
    serial_key: str
    """The type of a primary key that counts up by itself."""

    def connect(self) -> None:
        """Open a connection, in place of any earlier one."""

    def is_connected(self) -> bool:
        """Whether there is a connection, and it still leads to the store."""

    def is_damage(self, error: Exception) -> bool: ...

    def begin(self) -> None:
        """Start a transaction that excludes every other."""

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Iterable[Any]: ...

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None: ...

    def version(self) -> object:
        """Return a value that changes when another process writes. None for a shared store."""
        return None

    def tables(self) -> set[str]: ...

    def verify(self) -> None:
        """Read the whole store, and raise one of `errors` if it is corrupt."""
        return None

    def set_aside(self) -> str | None:
        """Move a corrupt store out of the way, and return where it went. A shared one stays."""
        return None

    def try_lock(self, job: str) -> bool:
        """Take a job's lock against other hosts. It lasts as long as the connection."""
        return True

    def show_alive(self, run_id: str) -> None:
        """Show other hosts that a run is going on, for as long as the connection lasts."""
        return None

    def alive_among(self, run_ids: Collection[str]) -> set[str]:
        """Return the runs that may be alive. With one host, pid files find those that are not."""
        return set(run_ids)

    def unlock(self) -> None:
        return None

    def close(self) -> None: ...
