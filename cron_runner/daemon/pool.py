"""The daemon's runs: one process each, a cap on how many at once, and a queue behind it."""

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Iterable
from datetime import timedelta
from multiprocessing.process import BaseProcess
from pathlib import Path

from msgspec import Struct

from cron_runner.config.errors import ConfigError
from cron_runner.config.home import Home
from cron_runner.config.salvage import LastGood, unattended_home
from cron_runner.config.schema.jobs import Job
from cron_runner.entry import notifier_for, open_state, run_job
from cron_runner.log.events import Listener
from cron_runner.result import CONFIG_EXIT_CODE
from cron_runner.run.claim import RunRequest
from cron_runner.run.recovery import finish_killed_runs
from cron_runner.state.pid_file import GRACE_SECONDS, abandoned, note_timeout

BUSY_EXIT_CODE = 76
BUSY_RETRY_SECONDS = 15
_RECOVERY_SECONDS = 60


class _Wakeup(Struct):
    timeout: float
    not_before: float


class _Running(Struct):
    process: BaseProcess
    timeout: float
    deadline: float


class Pool:
    """Queues and starts runs, by job name. The name None stands for finishing killed runs."""

    def __init__(self, home: Path, size: int, listener: Listener) -> None:
        self._home = home
        self._size = size
        self._listener = listener
        self._waiting: dict[str | None, _Wakeup] = {}
        self._running: dict[str | None, _Running] = {}
        os.environ["PYTHONSAFEPATH"] = "1"  # or the fork server would import from our folder
        vars(sys.modules["__main__"]).pop("__file__", None)  # or each run would execute it again
        self._context = multiprocessing.get_context("forkserver")

    def preload(self, home: Home, jobs: Iterable[Job]) -> None:
        """Choose what the fork server imports. A run imports for itself what a later edit needs.

        Each fork pays for all that is loaded, so the large modules come only if they are used.
        """
        modules = [self._listener.__module__]
        if home.entry.store:
            modules.append("cron_runner.store.postgres")
        if home.entry.notify or any(job.entry.notify for job in jobs):
            modules.append("cron_runner.daemon.warm_apprise")
        self._context.set_forkserver_preload([*modules, "cron_runner.daemon.warm"])

    @property
    def sentinels(self) -> list[int]:
        """A descriptor for each live run, which becomes readable when the run ends."""
        return [each.process.sentinel for each in self._running.values()]

    def add(self, job: Job) -> None:
        self._waiting.setdefault(job.name, _Wakeup(job.entry.timeout, time.monotonic()))

    def drop_waiting(self) -> None:
        """Drop the queued jobs. The next start catches their slots up, or reports them."""
        self._waiting = {name: each for name, each in self._waiting.items() if name is None}

    def interrupt(self) -> None:
        for name, each in self._running.items():
            if name:
                each.process.terminate()
            each.deadline = min(each.deadline, time.monotonic() + 2 * GRACE_SECONDS)

    def queue_recovery(self, live: Path) -> None:
        if any(abandoned(live)):
            self._waiting.setdefault(None, _Wakeup(_RECOVERY_SECONDS, 0))

    def reap(self, live: Path) -> None:
        """Collect the runs that have ended, and kill those that are overdue."""
        for name, each in list(self._running.items()):
            code, now = each.process.exitcode, time.monotonic()
            if code is None and now > each.deadline:
                note_timeout(live, each.process.pid or 0)
                each.process.kill()
            elif code is not None:
                del self._running[name]
                each.process.close()
                if code == BUSY_EXIT_CODE:
                    self._waiting[name] = _Wakeup(each.timeout, now + BUSY_RETRY_SECONDS)
                elif name in self._waiting:  # waiting on its own last run does make a slot late
                    self._waiting[name].not_before = now
                if name and code:
                    self.queue_recovery(live)

    def start_waiting(self, last_good: LastGood) -> None:
        for name, wakeup in list(self._waiting.items()):
            queued = time.monotonic() - wakeup.not_before
            has_room = name is None or len(self._running) < self._size
            if has_room and queued >= 0 and name not in self._running:
                arguments = self._home, name, timedelta(seconds=queued), self._listener, last_good
                process = self._context.Process(target=wake, args=arguments)
                process.start()
                # A run's own watchdog acts first. This is for one that is frozen whole.
                deadline = time.monotonic() + wakeup.timeout + GRACE_SECONDS + 5
                self._running[name] = _Running(process, wakeup.timeout, deadline)
                del self._waiting[name]


def wake(
    home_path: Path, name: str | None, queued: timedelta, listener: Listener, last_good: LastGood
) -> None:
    """Run a job's due slot or, with no name, finish the runs that were killed."""
    os.setsid()  # a Ctrl-C is for the daemon, which then drains
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        home = unattended_home(home_path, last_good)
        with open_state(home) as state:
            if name is None:
                if home.fault:  # the store is unknown, so this is left to a later run
                    return
                with notifier_for(state) as notifier:
                    finish_killed_runs(state, listener, notifier)
                return
            result = run_job(state, home.job(name), RunRequest(listener, "serve", queued=queued))
    except ConfigError:  # the daemon has reported it
        sys.exit(CONFIG_EXIT_CODE)
    sys.exit(BUSY_EXIT_CODE if result.is_busy else result.exit_code)
