"""The names that have spent, and when. They show spend that a rename has left behind."""

from dataclasses import dataclass
from datetime import datetime

from cron_runner.store.database import Store


@dataclass(frozen=True)
class Spender:
    job: str
    server: str
    unit: str
    first_at: float
    last_at: float


def note(store: Store, job: str, server: str, unit: str, at: datetime) -> None:
    store.run(
        "INSERT INTO spenders VALUES (?, ?, ?, ?, ?) ON CONFLICT (job, server) DO UPDATE "
        "SET unit = excluded.unit, last_at = excluded.last_at "
        "WHERE spenders.last_at < excluded.last_at",
        *(job, server, unit, at.timestamp(), at.timestamp()),
    )


def every_spender(store: Store) -> list[Spender]:
    return [Spender(*row) for row in store.rows("SELECT * FROM spenders ORDER BY job, server")]
