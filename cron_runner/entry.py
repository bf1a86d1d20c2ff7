"""What `run-job` and the daemon's workers do to their own process, around a run.

No module below this one changes the user, a signal handler or the interpreter.
"""

import faulthandler
import gc
import os
import pwd
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.home import Home
from cron_runner.config.schema.jobs import Job
from cron_runner.log.events import Fields, Listener
from cron_runner.notify.notifier import Notifier
from cron_runner.result import RunResult
from cron_runner.run.claim import Claim, RunRequest, make_claim
from cron_runner.state.directory import StateDir
from cron_runner.state.expiry import expire_folders
from cron_runner.state.pid_file import GRACE_SECONDS, PidFile, abandoned

_GC_THRESHOLD = 5000
_WAIT_POLL_SECONDS = 0.2


def run_job(state: StateDir, job: Job, request: RunRequest) -> RunResult:
    """Claim a run, and do it. With nothing due, this returns before the slow imports."""
    with notifier_for(state) as notifier:
        notifier.send_waiting(job)
        claim = _claim(state, job, request, notifier)
        while request.waits and claim.result and claim.result.is_busy:
            time.sleep(_WAIT_POLL_SECONDS)
            claim = _claim(state, job, request, notifier)
        if claim.result and not claim.should_log:
            return claim.result
        with _hidden_module("rich"):  # which structlog would import, for tracebacks
            from cron_runner.run.deadline import Deadline
            from cron_runner.run.execute import execute

        request = replace(request, listener=_collecting_garbage_again(request.listener))
        deadline = Deadline(job.entry.timeout)
        with _stop_signals(deadline.interrupt), _watchdog(claim.pid_file, job.entry.timeout):
            result = execute(state, job, request, claim, notifier, deadline)
        expire_folders(state, job, datetime.now(UTC))
        return result


def _claim(state: StateDir, job: Job, request: RunRequest, notifier: Notifier) -> Claim:
    if not state.home.fault and any(abandoned(state.live)):
        from cron_runner.run.recovery import finish_killed_runs

        finish_killed_runs(state, request.listener, notifier)
    return make_claim(state, job, request)


def notifier_for(state: StateDir) -> Notifier:
    return Notifier(state.notices, state.home.entry.notify, state.secrets)


def open_state(home: Home) -> StateDir:
    """Open the home's state as its owner. Files that root left there would break the next run."""
    with suppress(OSError):  # it is not there yet, or `StateDir` reports the error
        status = home.state_dir.stat()
        if os.geteuid() == 0 and status.st_uid != 0:
            _become(status.st_uid, status.st_gid, home.state_dir)
    state = StateDir(home)
    state.create()
    return state


def _become(uid: int, gid: int, folder: Path) -> None:
    try:
        groups = []
        with suppress(KeyError):  # a container's user may have no name
            user = pwd.getpwuid(uid)
            groups = os.getgrouplist(user.pw_name, user.pw_gid)
            os.environ.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name)
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)
    except OSError as error:
        message = f"root cannot act as its owner ({error.strerror}); run as that user"
        raise ConfigError.at(Place(folder), message) from None
    if not all(os.access(module, os.R_OK) for module in (__file__, os.__file__)):
        message = "its owner cannot read this Python or cron-runner; install them where it can"
        raise ConfigError.at(Place(folder), message)


def freeze_imports() -> None:
    """Keep the collector off what was imported: it lives until the end, and forks share it."""
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)


def _collecting_garbage_again(listener: Listener) -> Listener:
    """Wrap a listener so that the first call, which comes after the imports, starts collection."""

    def listen(event: Fields, line: bytes) -> None:
        if event["event"] == "call_charged" and gc.get_threshold()[0] != _GC_THRESHOLD:
            freeze_imports()
        listener(event, line)

    return listen


@contextmanager
def _stop_signals(on_signal: Callable[[str], None]) -> Iterator[None]:
    """Pass the name of each stop signal to `on_signal`, for the length of the block."""
    numbers = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    with ExitStack() as stack:
        for number in numbers:
            usual = signal.signal(number, lambda got, _: on_signal(signal.Signals(got).name))
            stack.callback(signal.signal, number, usual)
        yield


@contextmanager
def _watchdog(pid_file: PidFile | None, timeout: float) -> Iterator[None]:
    """Exit if the block is stuck past its timeout. This thread is in C, so it needs no GIL."""
    with open(pid_file.path if pid_file else os.devnull, "a") as report:
        faulthandler.dump_traceback_later(timeout + GRACE_SECONDS, file=report, exit=True)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


@contextmanager
def _hidden_module(name: str) -> Iterator[None]:
    """Make an optional import fail inside the block, unless that module is loaded already."""
    sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[name] is None:
            del sys.modules[name]
