"""The queries behind `list`, `runs`, `show` and `budgets`, and each row's JSON form.

They only read. A caller that wants current figures first brings the store up to the log.
The budget queries import the job planner late, as it would add a tenth to `runs` and `list`.
"""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from statistics import median
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from cron_runner.audit.receipt import Receipt
from cron_runner.config.schema.jobs import Job
from cron_runner.log.events import Fields
from cron_runner.log.search import events_of, latest_runs
from cron_runner.notify.outbox import Outbox
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.budgets import Budget, BudgetStatus
from cron_runner.state.directory import StateDir, item_folder, read_answer
from cron_runner.store import pauses, runs
from cron_runner.store.charges import Charges

USUAL_RUNS = 20

_START_KEYS = ("trigger", "agent", "model", "slot", "continues")


class UnknownRun(Exception):
    """An id matches no run, or more than one."""


class JobRow(Struct, frozen=True):
    job: Job
    state: str
    pause_reason: str | None
    next_run: datetime | None
    last_run: runs.RunState | None
    notices_waiting: int

    @property
    def schedule(self) -> str | None:
        return self.job.written_schedule.describe() if self.job.written_schedule else None


class Usual(Struct, frozen=True):
    """The medians of a job's other recent runs that ended `ok`."""

    runs: int
    duration_ms: int
    usd: Decimal
    spend: dict[str, Decimal]
    """By server."""


class RunDetails(Struct, frozen=True):
    """What was logged under one id, and what is left in the run's folder."""

    events: list[Fields]
    receipt: Receipt
    answer: str | None
    files: list[Path]
    folder: Path
    usual: Usual | None


def job_rows(state: StateDir, jobs: Iterable[Job]) -> list[JobRow]:
    """Report whether and when each job will run next, and how it ran last."""
    waiting = Outbox(state.notices).counts()
    return [_job_row(state, job, waiting[job.name]) for job in jobs]


def _job_row(state: StateDir, job: Job, notices_waiting: int) -> JobRow:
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
    return JobRow(
        job, word, pause_reason, next_run, runs.latest(state.store, job.name), notices_waiting
    )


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
    receipt = Receipt(events)
    files += map(Path, receipt.outputs)
    return RunDetails(
        events, receipt, answer and answer.strip(), files, folder, _usual(state, receipt)
    )


def _usual(state: StateDir, run: Receipt) -> Usual | None:
    # A continued run's spend includes that of the runs before it.
    others = [
        each
        for each in recent_runs(state, [run.job], USUAL_RUNS + 1)
        if each.status == "ok" and each.run_id != run.run_id and "continues" not in each.start
    ][:USUAL_RUNS]
    if not (others and run.is_run):
        return None
    spend = {
        server: median(
            each.ledger[server].spent if server in each.ledger else ZERO for each in others
        )
        for server in run.ledger
    }
    duration_ms = int(median(each.duration_ms for each in others))
    return Usual(len(others), duration_ms, median(each.total.usd for each in others), spend)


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
        "description": row.job.entry.description or None,
        "tags": row.job.entry.tags,
        "state": row.state,
        "paused": row.pause_reason,
        "schedule": row.schedule,
        "next": row.next_run,
        "last_run": last and last.run_id,
        "last_started": last and last.started,
        "last_status": last and last.status,
        "last_spend": last and last.spend,
        "notices_waiting": row.notices_waiting,
    }


def run_json(receipt: Receipt) -> dict[str, Any]:
    return {
        "run_id": receipt.run_id,
        "job": receipt.job,
        "started": receipt.start.get("timestamp"),
        **{key: receipt.start.get(key) for key in _START_KEYS},
        "status": receipt.shown_status,
        "duration_ms": receipt.duration_ms,
        **spend_json(receipt),
        "refusals": receipt.end.get("refusals"),
        "error": receipt.end.get("error"),
    }


def spend_json(receipt: Receipt) -> dict[str, Any]:
    return {
        "spend": {server: account.figures for server, account in receipt.ledger.items()},
        "usd": receipt.total.usd,
        "unconverted": receipt.total.unconverted_servers,
        "unmetered": receipt.total.is_unmetered,
    }


def items_json(receipt: Receipt, folder: Path) -> list[dict[str, Any]]:
    """List the items that a run worked on, each with its answer."""
    return [
        {key: each[key] for key in ("item", "status", "state", "error")}
        | {"answer": read_answer(item_folder(folder, each["key"]))}
        for each in receipt.items
    ]


def details_json(run: RunDetails) -> dict[str, Any]:
    return run_json(run.receipt) | {
        "calls": [asdict(line) for line in run.receipt.calls],
        "unlisted": [
            {"server": server, "tool": tool, "calls": count}
            for (server, tool), count in run.receipt.unlisted.items()
        ],
        "usual": run.usual and asdict(run.usual),
        "warnings": run.receipt.warnings,
        "answer": run.answer,
        "files": [str(path) for path in run.files],
        "items": items_json(run.receipt, run.folder),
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
