"""Which slot a wake-up should run, and which slots it finds lost."""

from datetime import datetime, timedelta
from itertools import islice, takewhile

from msgspec import Struct

from cron_runner.schedule.times import Schedule

ON_TIME = timedelta(minutes=2)
MAX_MISSED = 100
"""A long outage names only its first lost slots."""


class Due(Struct, frozen=True):
    slot: datetime | None = None
    missed: tuple[datetime, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.slot or self.missed)


def find_due(
    schedule: Schedule,
    now: datetime,
    *,
    handled_through: datetime,
    owed_since: datetime,
    catch_up: timedelta,
    on_time: timedelta = ON_TIME,
) -> Due:
    """Find the latest slot that may still run, and the owed slots before it.

    `owed_since` is when the job was first scheduled, its schedule edited or its pause lifted.
    A slot from before then is not owed: it runs only if it is on time, and is never missed.
    """
    earliest = max(handled_through, min(now - on_time, max(now - catch_up, owed_since)))
    slot = max(takewhile(lambda each: each <= now, schedule.after(earliest)), default=None)
    owed = schedule.after(max(handled_through, owed_since))
    lost = takewhile(lambda each: each < slot if slot else each <= now, owed)
    return Due(slot, tuple(islice(lost, MAX_MISSED)))
