"""Decides, in one transaction, whether a wake-up becomes a run: its slot, pause and lock."""

import os
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.schema.jobs import Job
from cron_runner.result import Ending
from cron_runner.run.request import Order
from cron_runner.schedule.slots import Due
from cron_runner.state.directory import State
from cron_runner.state.pid_file import Facts, Marker
from cron_runner.store import pauses, runs, slots
from cron_runner.store.database import Store
from cron_runner.store.engine import StoreError
from cron_runner.store.runs import RunState


@dataclass(frozen=True)
class Claim:
    run_id: str = field(default_factory=lambda: os.urandom(8).hex())
    due: Due = field(default_factory=Due)
    ending: Ending | None = None
    """Set where the run is over before it starts."""
    is_news: bool = True
    """Whether there is anything to log."""
    has_stale_timer: bool = False
    marker: Marker | None = None


def make_claim(state: State, job: Job, order: Order) -> Claim:
    claim = Claim()
    try:
        with state.replay.transaction():
            now = datetime.now(UTC)
            claim = _decide(state.store, job, order, now)
            if not claim.ending:
                continues = order.previous.run_id if order.previous else None
                if order.previous:
                    require_latest(state.store, order.previous)
                runs.begin(state.store, claim.run_id, job.name, continues, now)
            if claim.is_news:  # marked before the commit, so no slot is claimed without a trace
                facts = Facts(claim.run_id, str(job.path), order.trigger, f"{now:%F}", os.getpid())
                claim = replace(claim, marker=Marker.create(state.live, facts))
    except (StoreError, OSError) as error:
        return Claim(claim.run_id, ending=Ending("failed", str(error)), marker=claim.marker)
    return claim


def require_latest(store: Store, run: RunState) -> None:
    latest = run.run_id
    while successor := runs.continuation_of(store, latest):
        latest = successor
    if latest != run.run_id:
        raise ConfigError.at(
            Place("the command line", key="--continue"),
            f"run {run.run_id} was already continued; only the latest, {latest}, can be",
        )


def _decide(store: Store, job: Job, order: Order, now: datetime) -> Claim:
    found = slots.due(store, job, now, order.queued) if order.is_scheduled else Due()
    paused = pauses.why_paused(store, job.name)
    is_stale = _is_newly_stale(store, job, order.timer_key)
    claim = Claim(due=Due(found.slot) if paused else found, has_stale_timer=is_stale)
    if order.is_scheduled and not found.slot and not job.is_unreadable:
        ending = Ending("skipped", "no slot is due")
        claim = replace(claim, ending=ending, is_news=is_stale or bool(claim.due))
    elif paused:
        claim = replace(claim, ending=Ending("skipped", f"paused: {paused}"))
    elif not store.try_lock(job.name):
        # The slot stays unclaimed: a later wake-up runs it, or reports it as missed.
        is_news = is_stale or not found.slot or store.mark(f"busy {job.name} {found.slot}")
        ending = Ending("skipped", "the job is already running", is_busy=True)
        return replace(claim, due=Due(found.slot), ending=ending, is_news=is_news)
    if found:
        slots.claim(store, job, found, now)
    return claim


def _is_newly_stale(store: Store, job: Job, timer_key: str | None) -> bool:
    """Whether the waking timer was made for another schedule. True once for each edit."""
    if timer_key in (None, job.timer_key) or not job.entry.enabled or job.is_unreadable:
        return False
    return store.mark(f"stale {job.name} {job.edited_at}")
