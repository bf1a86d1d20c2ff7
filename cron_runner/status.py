"""The queries behind `list`, `runs`, `show` and `budgets`, and each row's JSON form.

They only read. A caller that wants current figures first brings the store up to the log.
The budget queries import the job planner late, as it would add a tenth to `runs` and `list`.
"""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from cron_runner.audit.receipt import Receipt
from cron_runner.config.schema.jobs import Job
from cron_runner.log.events import Fields
from cron_runner.log.search import events_of, latest_runs
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.budgets import Budget, BudgetStatus
from cron_runner.state.directory import StateDir
from cron_runner.store import pauses, runs
from cron_runner.store.charges import Charges

_START_KEYS = ("trigger", "agent", "model", "slot", "continues")


class UnknownRun(Exception):
    """An id matches no run, or more than one."""


class JobRow(Struct, frozen=True):
    job: Job
    state: str
    pause_reason: str | None
    next_run: datetime | None
    last_run: runs.RunState | None

    @property
    def schedule(self) -> str | None:
        return self.job.written_schedule.describe() if self.job.written_schedule else None


class RunDetails(Struct, frozen=True):
    """What was logged under one id, and what is left in the run's folder."""

    events: list[Fields]
    receipt: Receipt
    answer: str | None
    files: list[Path]
    has_folder: bool


def job_row(state: StateDir, job: Job) -> JobRow:
    """Report whether and when a job will run next, and how it ran last."""
    pause_reason, next_run = pauses.why_paused(state.store, job.name), None
    if job.problems:
        word = "error"
    elif pause_reason:
        word = "paused"
    elif not job.entry.enabled:
        word = "disabled"
    elif not job.schedule:
        word = "by hand"
    elif upcoming := next(job.schedule.after(datetime.now(UTC)), None):
        word, next_run = "scheduled", upcoming.astimezone(job.zone)
    else:
        word = "past"
    return JobRow(job, word, pause_reason, next_run, runs.latest(state.store, job.name))


def recent_runs(state: StateDir, jobs: Collection[str], count: int) -> list[Receipt]:
    """List the latest runs of these jobs, or of all if none is named, newest first."""
    return [Receipt(events) for events in latest_runs(state.logs, jobs, count)]


def find_run(state: StateDir, prefix: str) -> RunDetails:
    """Find the one run, or operator's command, whose id starts with `prefix`."""
    events = events_of(state.logs, prefix.lower()) if prefix else []
    ids = sorted({event["run_id"] for event in events})
    if len(ids) != 1:
        found = f"{len(ids)} runs, such as {' and '.join(ids[:2])}" if ids else "no run"
        raise UnknownRun(f"'{prefix}' fits {found}")
    folder = state.runs / Path(ids[0]).name  # an id in a damaged log could be a path
    answer, files = state.answer_of(folder.name), sorted(folder.glob("files/*"))
    return RunDetails(events, Receipt(events), answer and answer.strip(), files, folder.exists())


def budgets(state: StateDir) -> list[Budget]:
    """List the shared budgets, and then each job's own."""
    from cron_runner.config.check import all_budgets

    return state.in_budget_zone(all_budgets(state.home))


def budget_rows(state: StateDir, chosen: Iterable[Budget]) -> list[BudgetStatus]:
    """Report how much of each budget is used in its current period."""
    from cron_runner.config.plan import KnownTerms

    charges, now = Charges(state.store, KnownTerms(state.home).usd_rate), datetime.now(UTC)
    return [charges.standing(budget, now) for budget in chosen]


def job_json(row: JobRow) -> dict[str, Any]:
    last = row.last_run
    return {
        "job": row.job.name,
        "state": row.state,
        "paused": row.pause_reason,
        "schedule": row.schedule,
        "next": row.next_run,
        "last_run": last and last.run_id,
        "last_started": last and last.started,
        "last_status": last and last.status,
        "last_spend": last and last.spend,
    }


def run_json(receipt: Receipt) -> dict[str, Any]:
    return {
        "run_id": receipt.run_id,
        "job": receipt.job,
        "started": receipt.start.get("timestamp"),
        **{key: receipt.start.get(key) for key in _START_KEYS},
        "status": receipt.shown_status,
        "duration_ms": receipt.duration_ms,
        "spend": {server: account.figures for server, account in receipt.ledger.items()},
        "usd": receipt.total.usd,
        "unconverted": receipt.total.unconverted_servers,
        "unmetered": receipt.total.is_unmetered,
        "refusals": receipt.end.get("refusals"),
        "error": receipt.end.get("error"),
    }


def details_json(run: RunDetails) -> dict[str, Any]:
    return run_json(run.receipt) | {
        "calls": [asdict(line) for line in run.receipt.calls],
        "unlisted": [
            {"server": server, "tool": tool, "calls": count}
            for (server, tool), count in run.receipt.unlisted.items()
        ],
        "warnings": run.receipt.warnings,
        "answer": run.answer,
        "files": [str(path) for path in run.files],
    }


def budget_json(row: BudgetStatus) -> dict[str, Any]:
    return {
        **{key: getattr(row.budget, key) for key in ("job", "server", "per", "unit")},
        "limit": row.limit,
        "granted": row.granted,
        "used": row.spent,
        "adjusted": row.adjusted,
        "left": max(row.left, ZERO),
        "resets_at": row.resets_at,
    }
