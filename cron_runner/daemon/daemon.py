"""`cron-runner serve`. It only wakes jobs: each run decides for itself what is due."""

import multiprocessing.connection
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from queue import SimpleQueue

from apscheduler.executors.debug import DebugExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from cron_runner.config.errors import ConfigError
from cron_runner.config.home import Home
from cron_runner.config.schema.jobs import Job
from cron_runner.daemon.pool import Pool
from cron_runner.daemon.watch import Watch
from cron_runner.entry import open_state
from cron_runner.log.events import Listener
from cron_runner.schedule.times import Schedule
from cron_runner.state.directory import StateDir
from cron_runner.store import slots
from cron_runner.store.engine import StoreError

LOOK_SECONDS = 2
RECHECK_SECONDS = 15 * 60
CLOCK_STEP_SECONDS = 2

Say = Callable[[str, str], None]
"""Takes the name of a piece of the daemon's own news, and its text."""


class _Trigger(BaseTrigger):  # type: ignore[misc]
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime | None:
        # One wake-up covers all the times that a suspend has passed.
        return next(self._schedule.after(max(previous or now, now).astimezone(UTC)), None)


class Daemon:
    def __init__(self, home: Home, max_runs: int, listener: Listener, say: Say) -> None:
        self._watch = Watch(home)
        self._pool = Pool(home.path, max_runs, listener)
        self._say = say
        self._jobs: dict[str, Job] = {}
        self._due: SimpleQueue[str] = SimpleQueue()
        self._bell, self._bell_push = os.pipe()
        self._stop_requests = 0
        self._clock_offset = time.time() - time.monotonic()
        self._next_recheck = time.monotonic() + RECHECK_SECONDS
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": DebugExecutor()},  # a wake-up is only queued, so needs no thread
            job_defaults={"misfire_grace_time": None, "coalesce": True},
        )

    def serve(self, drain_seconds: float) -> None:
        with open_state(
            self._watch.home
        ) as state:  # an unusable state is an error now, not at 3 am
            self._pool.look_for_killed_runs(state.live)
        os.set_blocking(self._bell_push, False)
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, self._request_stop)
        self._scheduler.start()
        self._look()
        self._say("serve_started", f"{len(self._scheduler.get_jobs())} jobs are scheduled")
        next_look = 0.0
        while not self._stop_requests:
            if time.monotonic() >= next_look:
                self._look()
                next_look = time.monotonic() + LOOK_SECONDS
            while not self._due.empty():
                if job := self._jobs.get(self._due.get()):
                    self._pool.add(job)
            self._start_and_wait(next_look - time.monotonic())
        self._scheduler.shutdown()
        self._drain(drain_seconds)

    def _drain(self, seconds: float) -> None:
        self._say("serve_draining", f"{len(self._pool.sentinels)} runs have {seconds:g} s to end")
        deadline, is_patient = time.monotonic() + seconds, True
        while True:
            self._pool.drop_waiting()
            if is_patient and (self._stop_requests > 1 or time.monotonic() >= deadline):
                self._pool.interrupt()
                is_patient = False
            self._pool.start_waiting()
            if not self._pool.sentinels:
                return
            self._start_and_wait(0.5)

    def _start_and_wait(self, seconds: float) -> None:
        try:
            self._pool.start_waiting()
        except (OSError, EOFError) as error:  # it stays in the queue
            self._say("serve_error", f"a run cannot be started: {error}")
        waited_on = [self._bell, *self._pool.sentinels]
        if self._bell in multiprocessing.connection.wait(waited_on, seconds):
            os.read(self._bell, 2**16)
        self._pool.reap(StateDir(self._watch.home).live)

    def _look(self) -> None:
        """APScheduler sleeps on a clock that neither a suspend nor a step moves."""
        offset = time.time() - time.monotonic()
        if abs(step := offset - self._clock_offset) > CLOCK_STEP_SECONDS:
            self._say("clock_stepped", f"the clock moved by {step:+.0f} s")
            self._watch.forget()
            self._clock_offset = offset
        try:
            if names := self._watch.changed_jobs():
                self._reschedule(names)
            if time.monotonic() > self._next_recheck:  # a wake-up may have found the store down
                self._next_recheck += RECHECK_SECONDS
                self._wake_if_owed(list(self._jobs.values()))
        except ConfigError as error:
            self._say("serve_error", str(error))

    def _reschedule(self, names: set[str]) -> None:
        home = self._watch.home
        jobs = [home.load(home.job_files[name]) for name in sorted(names & home.job_files.keys())]
        for name in names - home.job_files.keys():
            self._jobs.pop(name, None)
            self._set_schedule(name, None)
        for job in jobs:
            self._jobs[job.name] = job
            if job.problems:
                self._say("serve_error", str(ConfigError(*job.problems)))
            if not job.is_unreadable:  # which keeps its old times, and fails at each of them
                self._set_schedule(job.name, job.schedule)
        self._wake_if_owed(jobs)

    def _wake_if_owed(self, jobs: list[Job]) -> None:
        try:
            with open_state(self._watch.home) as state:
                now = datetime.now(UTC)
                owed = [
                    job for job in jobs if slots.due(state.store, job, now) or job.is_unreadable
                ]
        except StoreError:  # the runs will report it
            owed = [job for job in jobs if job.schedule]
        for job in owed:
            self._pool.add(job)

    def _set_schedule(self, name: str, schedule: Schedule | None) -> None:
        with suppress(KeyError):
            self._scheduler.remove_job(name)
        if schedule and next(schedule.after(datetime.now(UTC)), None):
            self._scheduler.add_job(self._wake, _Trigger(schedule), [name], id=name)

    def _wake(self, name: str) -> None:
        self._due.put(name)
        self._ring()

    def _request_stop(self, *_: object) -> None:
        self._stop_requests += 1
        self._ring()

    def _ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._bell_push, b".")
