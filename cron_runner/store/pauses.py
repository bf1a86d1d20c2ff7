"""Paused jobs, and the count of failures that pauses one."""

from datetime import datetime

from cron_runner.store.database import Store

EVERY_JOB = ""


def why_paused(store: Store, job: str) -> str | None:
    reason: str | None = store.value(
        "SELECT reason FROM pauses WHERE job IN (?, ?)", job, EVERY_JOB
    )
    return reason


def pause(store: Store, job: str, reason: str) -> None:
    store.run("INSERT INTO pauses VALUES (?, ?) ON CONFLICT DO NOTHING", job, reason)


def unpause(store: Store, job: str, now: datetime) -> None:
    """Lift a pause, or with `EVERY_JOB` all of them. Slots inside a pause are not owed."""
    with store.transaction():
        paused = {name for (name,) in store.rows("SELECT job FROM pauses")}
        for name in paused if job == EVERY_JOB else paused & {job}:
            store.run("DELETE FROM pauses WHERE job = ?", name)
            store.run("DELETE FROM failures WHERE ? IN (job, '')", name)
            store.run(
                "UPDATE schedules SET owed_since = ? WHERE ? IN (job, '')", now.timestamp(), name
            )


def count_failure(store: Store, job: str) -> int:
    """Record a failure, and return how many the job has had in a row."""
    with store.transaction():
        store.run(
            "INSERT INTO failures VALUES (?, 1) "
            "ON CONFLICT (job) DO UPDATE SET in_a_row = failures.in_a_row + 1",
            job,
        )
        return int(store.value("SELECT in_a_row FROM failures WHERE job = ?", job))


def forget_failures(store: Store, job: str) -> None:
    store.run("DELETE FROM failures WHERE job = ?", job)
