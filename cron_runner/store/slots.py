"""How far each job's schedule has been handled, and the slots that are claimed for good."""

from datetime import UTC, datetime, timedelta

from cron_runner.config.schema.jobs import Job
from cron_runner.schedule.slots import ON_TIME, Due, find_due
from cron_runner.store.database import Store


def due(store: Store, job: Job, now: datetime, queued: timedelta = timedelta()) -> Due:
    """What a wake-up would find. The first one also starts the job's clock.

    Time spent `queued` behind other runs does not make a slot late.
    """
    schedule = job.schedule
    with store.transaction():
        if not schedule:
            if not job.problems:  # a broken file may still mean to be scheduled
                store.run("DELETE FROM schedules WHERE job = ?", job.name)
            return Due()
        owed_since, handled_through = _progress(store, job, now)
        found = find_due(
            schedule,
            now,
            handled_through=handled_through,
            owed_since=owed_since,
            catch_up=timedelta(seconds=job.entry.catch_up),
            on_time=ON_TIME + queued,
        )
        return Due(
            found.slot if found.slot and _is_free(store, job, found.slot) else None,
            tuple(slot for slot in found.missed if _is_free(store, job, slot)),
        )


def claim(store: Store, job: Job, found: Due, now: datetime) -> None:
    """Call this in the transaction that found what is due."""
    if found.slot:
        take(store, job.name, found.slot)
    store.run("UPDATE schedules SET handled_through = ? WHERE job = ?", now.timestamp(), job.name)


def take(store: Store, job: str, slot: datetime) -> None:
    store.run("INSERT INTO slots VALUES (?, ?) ON CONFLICT DO NOTHING", job, slot.timestamp())


def _is_free(store: Store, job: Job, slot: datetime) -> bool:
    return not store.rows(
        "SELECT 1 FROM slots WHERE job = ? AND slot = ?", job.name, slot.timestamp()
    )


def _progress(store: Store, job: Job, now: datetime) -> tuple[datetime, datetime]:
    moment, schedule = now.timestamp(), str(job.schedule)
    rows = store.rows(
        "SELECT schedule, owed_since, handled_through FROM schedules WHERE job = ?", job.name
    )
    known, owed_since, handled_through = rows[0] if rows else (None, moment, 0)
    if rows and known != schedule:
        # The edit may be long past: a timer that was made for the old schedule wakes us late.
        owed_since = max(owed_since, min(job.edited_at, moment))
    if max(owed_since, handled_through) > moment + ON_TIME.total_seconds():
        # The clock was set back. Waiting for it to catch up could lose years of runs.
        owed_since, handled_through = moment, 0
    if rows != [(schedule, owed_since, handled_through)]:
        store.run(
            "INSERT INTO schedules VALUES (?, ?, ?, ?) ON CONFLICT (job) DO UPDATE SET schedule = "
            "excluded.schedule, owed_since = excluded.owed_since, "
            "handled_through = excluded.handled_through",
            *(job.name, schedule, owed_since, handled_through),
        )
    return datetime.fromtimestamp(owed_since, UTC), datetime.fromtimestamp(handled_through, UTC)
