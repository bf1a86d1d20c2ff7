"""Repairs what a crash leaves: a run with no `run_finished`, or a damaged store."""

from contextlib import suppress
from pathlib import Path

from cron_runner.log.events import Listener, LogError
from cron_runner.log.search import events_of
from cron_runner.notify.notifier import Notifier
from cron_runner.result import RunResult
from cron_runner.run.claim import Claim, RunRequest
from cron_runner.run.run import Run
from cron_runner.state.directory import StateDir
from cron_runner.state.pid_file import abandoned
from cron_runner.store.engine import StoreDamaged

_KILLED = RunResult("interrupted", "the run was killed before it could end")
_STUCK = RunResult("timed_out", "the run was stuck past its timeout, and was killed")


def finish_killed_runs(state: StateDir, listener: Listener, notifier: Notifier) -> None:
    """Log `run_finished` for each run whose process has gone, and send its notice."""
    for pid_file in abandoned(state.live):
        info = pid_file.info
        job = state.home.load([Path(info.job_path)])
        events = events_of(state.logs, info.run_id, since_day=info.day)
        request, claim = RunRequest(listener, info.trigger), Claim(info.run_id, pid_file=pid_file)
        run = Run(state, job, request, claim, notifier, events)
        if run.receipt.status:  # it was killed after it had finished
            pid_file.release(is_finished=True)
            continue
        with suppress(LogError):  # the file stays for the next run
            if not events:
                run.log_start()
            run.finish(_STUCK if pid_file.timed_out else _KILLED, run.receipt.duration_ms)


def repair_store(state: StateDir, *, thoroughly: bool) -> str | None:
    """Bring the store up to the log. Return where it was set aside, if it was damaged.

    `thoroughly` reads all of both, which takes seconds with a long history.
    """
    try:
        if thoroughly:
            state.store.verify()
            state.replay.rebuild()
        else:
            state.replay.follow()
    except StoreDamaged:
        aside = state.store.set_aside()
        state.replay.rebuild()
        return aside
    return None
