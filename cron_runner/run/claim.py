"""Decides, in one transaction, whether a wake-up becomes a run: its slot, pause and lock."""

import os
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from msgspec import Struct, field
from msgspec.structs import replace

from cron_runner.config.errors import ConfigError
from cron_runner.config.schema.jobs import Job, Overrides
from cron_runner.log.events import Listener, Trigger, new_run_id
from cron_runner.result import RunResult
from cron_runner.schedule.slots import Due
from cron_runner.spend.calls import Approver
from cron_runner.state.directory import StateDir
from cron_runner.state.pid_file import PidFile, RunInfo
from cron_runner.state.volumes import require_lasting_state
from cron_runner.store import pauses, runs, slots
from cron_runner.store.database import Store
from cron_runner.store.engine import StoreError
from cron_runner.store.runs import RunState

if TYPE_CHECKING:
    from cron_runner.endpoints.mcp_stdio import StdioClient

_NOTHING_DUE = RunResult("skipped", "no slot is due")


class RunRequest(Struct, frozen=True):
    listener: Listener
    trigger: Trigger = "manual"
    overrides: Overrides = field(default_factory=Overrides)
    continues: RunState | None = None
    approver: Approver | None = None
    on_progress: Callable[[str, int], None] | None = None
    """Is told how far a model's reply has come, which the log leaves out."""
    client: "StdioClient | None" = None
    """The agent, under `cron-runner gate`."""
    queued: timedelta = timedelta()
    """How long the daemon kept it waiting behind other runs."""
    waits: bool = False
    """Whether to queue behind a live run of the job, and not be skipped."""
    timer_key: str | None = None
    """The `Job.timer_key` for which the waking timer was made."""

    @property
    def is_scheduled(self) -> bool:
        return self.trigger in ("timer", "serve")


class Claim(Struct, frozen=True):
    """What a wake-up found, and what it now holds."""

    run_id: str = field(default_factory=new_run_id)
    due: Due = field(default_factory=Due)
    result: RunResult | None = None
    """Set where the run is over before it starts."""
    should_log: bool = True
    has_stale_timer: bool = False
    pid_file: PidFile | None = None


def make_claim(state: StateDir, job: Job, request: RunRequest) -> Claim:
    """Take the job's slot and lock, or say why the run is skipped."""
    claim = Claim()
    if fault := state.home.fault:  # which store is the right one is unknown, so no slot is taken
        if not (job.schedule or job.is_unreadable):
            return replace(claim, result=_NOTHING_DUE, should_log=False)
        return replace(claim, result=_config_failure(fault))
    try:
        require_lasting_state(state.home)
    except ConfigError as error:
        return replace(claim, result=_config_failure(error))
    try:
        with state.replay.transaction():
            now = datetime.now(UTC)
            claim = _decide(state.store, job, request, now)
            if not claim.result:
                continues = request.continues.run_id if request.continues else None
                if continues:
                    require_latest(state.store, continues)
                runs.begin(state.store, claim.run_id, job.name, continues, now)
                state.store.show_alive(claim.run_id)
            if claim.should_log:  # before the commit, so that no slot is claimed without a trace
                day, pid = f"{now:%F}", os.getpid()
                info = RunInfo(claim.run_id, str(job.path), request.trigger, day, pid)
                claim = replace(claim, pid_file=PidFile.create(state.live, info))
    except (StoreError, OSError) as error:
        return Claim(claim.run_id, result=RunResult("failed", str(error)), pid_file=claim.pid_file)
    return claim


def require_latest(store: Store, run_id: str) -> None:
    """Raise `ConfigError` if the run has been continued already."""
    latest = run_id
    while successor := runs.continuation_of(store, latest):
        latest = successor
    if latest != run_id:
        message = f"run {run_id} was already continued; only the latest, {latest}, can be"
        raise ConfigError.in_option("--continue", message)


def _config_failure(error: ConfigError) -> RunResult:
    return RunResult("failed", str(error), is_config_error=True)


def _decide(store: Store, job: Job, request: RunRequest, now: datetime) -> Claim:
    found = slots.wake_up(store, job, now, request.queued) if request.is_scheduled else Due()
    paused = pauses.why_paused(store, job.name)
    is_stale = _mark_stale_timer(store, job, request.timer_key)
    claim = Claim(due=Due(found.slot) if paused else found, has_stale_timer=is_stale)
    if request.is_scheduled and not found.slot and not job.is_unreadable:
        claim = replace(claim, result=_NOTHING_DUE, should_log=is_stale or bool(claim.due))
    elif paused:
        claim = replace(claim, result=RunResult("skipped", f"paused: {paused}"))
    elif not job.is_gate and not store.try_lock(job.name):
        # The slot stays unclaimed: a later wake-up runs it, or reports it as missed.
        should_log = is_stale or not found.slot or store.mark(f"busy {job.name} {found.slot}")
        should_log = should_log and not request.waits
        result = RunResult("skipped", "the job is already running", is_busy=True)
        return replace(claim, due=Due(found.slot), result=result, should_log=should_log)
    if found:
        slots.claim(store, job, found, now)
    return claim


def _mark_stale_timer(store: Store, job: Job, timer_key: str | None) -> bool:
    """Record that the timer was made for another schedule. Return True once for each edit."""
    if timer_key in (None, job.timer_key) or not job.entry.enabled or job.is_unreadable:
        return False
    return store.mark(f"stale {job.name} {job.edited_at}")
