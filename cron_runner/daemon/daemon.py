"""`cron-runner serve`. It only wakes jobs: each run decides for itself what is due."""

import json
import multiprocessing.connection
import os
import signal
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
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
from cron_runner.log.events import Listener, timestamp
from cron_runner.schedule.times import Schedule
from cron_runner.state.directory import StateDir
from cron_runner.state.volumes import require_lasting_state
from cron_runner.store import slots
from cron_runner.store.engine import StoreError

POLL_SECONDS = 2
RECHECK_SECONDS = 15 * 60
CLOCK_STEP_SECONDS = 2
STUCK_SECONDS = 60
"""Longer than the loop can wait for a store that does not answer."""


class _Trigger(BaseTrigger):  # type: ignore[misc]
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime | None:
        # One wake-up covers all the times that a suspend has passed.
        return next(self._schedule.after(max(previous or now, now).astimezone(UTC)), None)


class Daemon:
    def __init__(self, home: Home, max_runs: int, listener: Listener) -> None:
        self._watch = Watch(home)
        self._pool = Pool(home.path, max_runs, listener)
        self._listener = listener
        self._jobs: dict[str, Job] = {}
        self._due: SimpleQueue[str] = SimpleQueue()
        self._wakeup_reader, self._wakeup_writer = os.pipe()
        self._stop_requests = 0
        self._turned_at = time.monotonic()
        self._clock_offset = time.time() - time.monotonic()
        self._next_recheck = time.monotonic() + RECHECK_SECONDS
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": DebugExecutor()},  # a wake-up is only queued, so needs no thread
            job_defaults={"misfire_grace_time": None, "coalesce": True},
        )

    def serve(self, drain_seconds: float, monitor_socket: socket.socket | None = None) -> None:
        """Wake jobs until a stop signal, then give live runs `drain_seconds` to end."""
        require_lasting_state(self._watch.home)
        with open_state(self._watch.home) as state:  # so that an unusable state fails now
            self._pool.queue_recovery(state.live)
        if monitor_socket:
            self._start_monitor(monitor_socket)
        os.set_blocking(self._wakeup_writer, False)
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, self._request_stop)
        self._scheduler.start()
        self._poll()
        self._pool.preload(self._watch.home, self._jobs.values())
        self._log("serve_started", f"{len(self._scheduler.get_jobs())} jobs are scheduled")
        next_poll = 0.0
        while not self._stop_requests:
            if time.monotonic() >= next_poll:
                self._poll()
                next_poll = time.monotonic() + POLL_SECONDS
            while not self._due.empty():
                if job := self._jobs.get(self._due.get()):
                    self._pool.add(job)
            self._start_and_wait(next_poll - time.monotonic())
        self._scheduler.shutdown()
        self._drain(drain_seconds)

    def _start_monitor(self, listening: socket.socket) -> None:
        from cron_runner.daemon.monitor import Monitor  # so prometheus-client loads only if used

        report = partial(self._log, "serve_error")
        Monitor(self._watch.home.path, self._is_alive, report).start(listening)
        host, port = listening.getsockname()[:2]
        self._log("serve_listening", f"/metrics and /healthz are on {host}, port {port}")

    def _is_alive(self) -> bool:
        return time.monotonic() - self._turned_at < STUCK_SECONDS

    def _drain(self, seconds: float) -> None:
        self._log("serve_draining", f"{len(self._pool.sentinels)} runs have {seconds:g} s to end")
        deadline, has_interrupted = time.monotonic() + seconds, False
        while True:
            self._pool.drop_waiting()
            if not has_interrupted and (self._stop_requests > 1 or time.monotonic() >= deadline):
                self._pool.interrupt()
                has_interrupted = True
            self._pool.start_waiting(self._watch.last_good)
            if not self._pool.sentinels:
                return
            self._start_and_wait(0.5)

    def _start_and_wait(self, seconds: float) -> None:
        self._turned_at = time.monotonic()
        try:
            self._pool.start_waiting(self._watch.last_good)
        except (OSError, EOFError) as error:  # it stays in the queue
            self._log("serve_error", f"a run cannot be started: {error}")
        waited_on = [self._wakeup_reader, *self._pool.sentinels]
        if self._wakeup_reader in multiprocessing.connection.wait(waited_on, seconds):
            os.read(self._wakeup_reader, 2**16)
        self._pool.reap(StateDir(self._watch.home).live)

    def _poll(self) -> None:
        """Reschedule after an edit, or a jump of the clock, which APScheduler does not notice."""
        offset = time.time() - time.monotonic()
        if abs(step := offset - self._clock_offset) > CLOCK_STEP_SECONDS:
            self._log("clock_stepped", f"the clock moved by {step:+.0f} s")
            self._watch.forget()
            self._clock_offset = offset
        try:
            if names := self._watch.poll():
                self._reschedule(names)
            if time.monotonic() > self._next_recheck:  # a wake-up may have found the store down
                self._next_recheck += RECHECK_SECONDS
                self._queue_if_due(list(self._jobs.values()))
        except ConfigError as error:
            self._log("serve_error", str(error))

    def _reschedule(self, names: set[str]) -> None:
        home = self._watch.home
        jobs = [home.load(home.job_files[name]) for name in sorted(names & home.job_files.keys())]
        for name in names - home.job_files.keys():
            self._jobs.pop(name, None)
            self._set_schedule(name, None)
        for job in jobs:
            self._jobs[job.name] = job
            if job.problems:
                self._log("serve_error", str(ConfigError(*job.problems)))
            if not job.is_unreadable:  # which keeps its old times, and fails at each of them
                self._set_schedule(job.name, job.schedule)
        self._queue_if_due(jobs)

    def _queue_if_due(self, jobs: list[Job]) -> None:
        try:
            with open_state(self._watch.home) as state:
                now = datetime.now(UTC)
                due = [
                    job for job in jobs if slots.wake_up(state.store, job, now) or job.is_unreadable
                ]
        except StoreError:  # the runs will report it
            due = [job for job in jobs if job.schedule]
        for job in due:
            self._pool.add(job)

    def _set_schedule(self, name: str, schedule: Schedule | None) -> None:
        with suppress(KeyError):
            self._scheduler.remove_job(name)
        if schedule and next(schedule.after(datetime.now(UTC)), None):
            self._scheduler.add_job(self._wake, _Trigger(schedule), [name], id=name)

    def _wake(self, name: str) -> None:
        self._due.put(name)
        self._end_wait()

    def _request_stop(self, *_: object) -> None:
        self._stop_requests += 1
        self._end_wait()

    def _end_wait(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._wakeup_writer, b".")

    def _log(self, name: str, message: str) -> None:
        level = "error" if name == "serve_error" else "info"
        now = timestamp(datetime.now(UTC))
        event = {"event": name, "level": level, "timestamp": now, "message": message}
        self._listener(event, f"{json.dumps(event)}\n".encode())
