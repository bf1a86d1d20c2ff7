"""How far each job's schedule has been handled, and the slots that are claimed for good."""

from datetime import UTC, datetime, timedelta

from cron_runner.config.schema.jobs import Job
from cron_runner.schedule.slots import ON_TIME, Due, find_due
from cron_runner.store.database import Store

_PROGRESS = "SELECT schedule, owed_since, handled_through FROM schedules WHERE job = ?"


def wake_up(store: Store, job: Job, now: datetime, queued: timedelta = timedelta()) -> Due:
    """Record a wake-up with `track`, and return what `pending` then finds."""
    with store.transaction():
        track(store, job, now)
        return pending(store, job, now, queued)


def track(store: Store, job: Job, now: datetime) -> None:
    """Save the job's schedule, and from when its slots are owed. Forget a job that has none."""
    with store.transaction():
        if job.schedule:
            _save_progress(store, job, now.timestamp())
        elif not job.problems:  # a broken file may still mean to be scheduled
            store.run("DELETE FROM schedules WHERE job = ?", job.name)


def pending(store: Store, job: Job, now: datetime, queued: timedelta) -> Due:
    """Return a tracked job's due and missed slots. Time spent `queued` makes no slot late."""
    if not job.schedule:
        return Due()
    [(_, owed_since, handled_through)] = store.rows(_PROGRESS, job.name)
    found = find_due(
        job.schedule,
        now,
        handled_through=datetime.fromtimestamp(handled_through, UTC),
        owed_since=datetime.fromtimestamp(owed_since, UTC),
        catch_up=timedelta(seconds=job.entry.catch_up),
        on_time=ON_TIME + queued,
    )
    return Due(
        found.slot if found.slot and _is_free(store, job, found.slot) else None,
        tuple(slot for slot in found.missed if _is_free(store, job, slot)),
    )


def owed_since(store: Store, job: Job) -> datetime:
    """Return from when a job's slots are owed, even if it was never woken for this schedule."""
    rows = store.rows(_PROGRESS, job.name)
    known, since, _ = rows[0] if rows else (None, 0, 0)
    if known != str(job.schedule):
        since = max(since, job.edited_at)
    return datetime.fromtimestamp(since, UTC)


def claim(store: Store, job: Job, found: Due, now: datetime) -> None:
    """Mark what is due as handled. Call this in the transaction that found it."""
    if found.slot:
        take(store, job.name, found.slot)
    store.run("UPDATE schedules SET handled_through = ? WHERE job = ?", now.timestamp(), job.name)


def take(store: Store, job: str, slot: datetime) -> None:
    store.run("INSERT INTO slots VALUES (?, ?) ON CONFLICT DO NOTHING", job, slot.timestamp())


def _is_free(store: Store, job: Job, slot: datetime) -> bool:
    return not store.rows(
        "SELECT 1 FROM slots WHERE job = ? AND slot = ?", job.name, slot.timestamp()
    )


def _save_progress(store: Store, job: Job, moment: float) -> None:
    schedule, rows = str(job.schedule), store.rows(_PROGRESS, job.name)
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
