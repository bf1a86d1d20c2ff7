"""Removes run folders after `keep_runs`, but for those that `context_from` or an item needs."""

import shutil
from collections import Counter
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

from cron_runner.config.errors import ConfigError
from cron_runner.config.schema.jobs import Job
from cron_runner.state.directory import StateDir
from cron_runner.store import items, runs
from cron_runner.store.engine import StoreError


def expire_folders(state: StateDir, current: Job, now: datetime) -> None:
    """Housekeeping, so a failure leaves it to a later run."""
    default = state.home.entry.keep_runs
    shortest = min(default, current.entry.keep_runs or default)
    stamp = state.runs.with_name("last-expiry")
    with suppress(OSError, StoreError, ConfigError), closing(state.store):
        if state.home.problems or (stamp.exists() and _age(stamp, now) < min(shortest / 10, 3600)):
            return
        stamp.touch()
        if old := [folder for folder in state.runs.iterdir() if _age(folder, now) > shortest]:
            _remove_expired(state, [*state.home.jobs(), current], old, now)


def _remove_expired(state: StateDir, jobs: list[Job], folders: list[Path], now: datetime) -> None:
    wanted: Counter[str] = Counter()
    for job in jobs:
        wanted |= dict.fromkeys(job.entry.context_from, job.entry.context_runs)
    answers = (runs.last_answers(state.store, name, count) for name, count in wanted.items())
    needed = {run.run_id for found in answers for run in found}
    by_name = {job.name: job for job in jobs}
    for folder in folders:
        found = runs.starting_with(state.store, folder.name)
        job_of_run = by_name.get(found[0].job) if found else None
        if folder.name in needed or (state.live / folder.name).exists():
            continue
        if job_of_run and job_of_run.problems:  # its own `keep_runs` may be unread
            continue
        keep = (job_of_run and job_of_run.entry.keep_runs) or state.home.entry.keep_runs
        if _age(folder, now) > keep and not items.has_unfinished(state.store, folder.name):
            runs.forget_answer(state.store, folder.name)
            shutil.rmtree(folder, ignore_errors=True)


def _age(path: Path, now: datetime) -> float:
    return now.timestamp() - path.stat().st_mtime
