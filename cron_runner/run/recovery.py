"""Mends what a crash leaves: a run with no ending, or a damaged store."""

from contextlib import suppress
from pathlib import Path

from cron_runner.audit.receipt import Receipt
from cron_runner.config.schema.jobs import load_job
from cron_runner.log.search import events_of
from cron_runner.log.writer import Listener, LogError, open_log
from cron_runner.notify.notifier import Notices
from cron_runner.result import Ending
from cron_runner.run.run import Record
from cron_runner.state.directory import State
from cron_runner.state.pid_file import Marker
from cron_runner.store.engine import StoreDamaged


def write_ending(state: State, marker: Marker, listener: Listener, notices: Notices) -> None:
    facts, variables = marker.facts, state.home.variables
    job = load_job(Path(facts.job_path), variables, state.home.zone)
    events = events_of(state.logs, facts.run_id, since_day=facts.day)
    receipt = Receipt(events)
    last_seq = max((event["seq"] for event in events), default=0)
    log = open_log(state.logs, job.name, facts.run_id, variables.secrets, listener, last_seq)
    if receipt.status:  # it was killed after its ending
        return marker.release(has_ending=True)
    if marker.timed_out:
        ending = Ending("timed_out", "the run was stuck past its timeout, and was killed")
    else:
        ending = Ending("interrupted", "the run was killed before it could end")
    record = Record(facts.run_id, job, state, log, notices, marker, receipt)
    with suppress(LogError):  # the marker stays for the next run
        if not events:
            log.info("run_started", trigger=facts.trigger, model=None, limits={})
        record.close(ending, receipt.duration_ms)


def mend_store(state: State, *, thoroughly: bool) -> str | None:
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
