"""The time zone in which budget periods were counted, so that a shell's TZ cannot move them."""

from contextlib import suppress
from zoneinfo import ZoneInfo

from cron_runner.store.database import Store


def remember(store: Store, name: str) -> None:
    store.run(
        "INSERT INTO settings VALUES ('timezone', ?) "
        "ON CONFLICT (key) DO UPDATE SET value = excluded.value",
        name,
    )


def remembered(store: Store) -> ZoneInfo | None:
    with suppress(KeyError, ValueError):  # a host's own zone may have no name
        return ZoneInfo(store.value("SELECT value FROM settings WHERE key = 'timezone'") or "")
    return None
