"""Prometheus metrics. Each figure is from the store, so all hosts that share one give the same.

The label for a job is `job_name`, because Prometheus sets `job` itself.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from cron_runner import status
from cron_runner.config.check import readable_budgets
from cron_runner.config.plan import KnownTerms
from cron_runner.config.schema.jobs import Job
from cron_runner.schedule.slots import ON_TIME
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.budgets import BudgetStatus
from cron_runner.state.directory import StateDir
from cron_runner.store import charges, runs, slots, totals
from cron_runner.store.database import Store

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _Collector(Struct):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def metrics_text(state: StateDir) -> bytes:
    """Return every metric as Prometheus text. The caller first brings the store up to the log."""
    home = state.home
    jobs, known = home.jobs(), KnownTerms(home)
    errors = _gauge("config_errors", "Errors in config.yaml.")
    errors.add_metric([], len(home.problems))
    metrics = [
        errors,
        *_spend(state.store, known),
        *_budgets(state, jobs, known),
        _refusals(state.store),
        *_jobs(state, jobs),
    ]
    return generate_latest(_Collector(metrics))


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"cron_runner_{name}", meaning, labels=labels)


def _spend(store: Store, known: KnownTerms) -> list[Metric]:
    # Gauges, since a settlement or an adjustment can lower them.
    spend = _gauge("spend", "All spend, in the server's unit.", "job_name", "server", "unit")
    in_usd = _gauge("spend_usd", "All spend that had a USD rate.", "job_name", "server")
    units = {(each.job, each.server): each.unit for each in charges.all_spenders(store)}
    for job, servers in sorted(totals.tally_spend(store).items()):
        for server, total in servers.items():
            unit = units.get((job, server))
            if not unit and (terms := known.find(job, server)):  # no run of it has ended yet
                unit = terms.unit
            spend.add_metric([job, server, unit or ""], float(total.spent))
            if total.usd is not None:
                in_usd.add_metric([job, server], float(total.usd))
    return [spend, in_usd]


def _budgets(state: StateDir, jobs: Sequence[Job], known: KnownTerms) -> list[Metric]:
    labels = "job_name", "server", "per", "unit"
    limit = _gauge("budget_limit", "A budget's limit for this period, with its grants.", *labels)
    used = _gauge("budget_used", "What is spent or held under a budget in this period.", *labels)
    left = _gauge("budget_left", "What a budget has left in this period.", *labels)
    resets = _gauge("budget_reset_timestamp_seconds", "When a budget's period ends.", *labels)
    counter, now = charges.Charges(state.store, known.usd_rate), datetime.now(UTC)
    budgets = state.in_budget_zone(readable_budgets(state.home, jobs))  # despite a broken file
    rows = [counter.standing_kept_up(budget, now) for budget in budgets if budget.is_periodic]
    # Of two budgets with the same labels, the one with less left is the one that refuses.
    tightest = {_labels_of(row): row for row in sorted(rows, key=lambda row: -row.left)}
    for names, row in sorted(tightest.items()):
        assert row.period
        limit.add_metric(names, float(row.limit))
        used.add_metric(names, float(row.spent))
        left.add_metric(names, float(max(row.left, ZERO)))
        resets.add_metric(names, row.period.end.timestamp())
    return [limit, used, left, resets]


def _labels_of(row: BudgetStatus) -> tuple[str, ...]:
    budget = row.budget
    return budget.job or "", budget.server or "", budget.per, budget.unit


def _refusals(store: Store) -> Metric:
    labels = ["job_name", "server", "reason"]
    refusals = CounterMetricFamily("cron_runner_refusals", "Refused calls.", labels=labels)
    for job, server, reason, total in totals.refusals(store):
        refusals.add_metric([job, server, reason], total)
    return refusals


def _jobs(state: StateDir, jobs: Sequence[Job]) -> list[Metric]:
    def time_gauge(name: str, meaning: str) -> GaugeMetricFamily:
        return _gauge(f"job_{name}_timestamp_seconds", meaning, "job_name")

    states = _gauge("job_state", "1 for the state that `list` shows.", "job_name", "state")
    last_run = _gauge("job_last_status", "1 for the latest run's status.", "job_name", "status")
    success = time_gauge("last_success", "When the latest good run started, or 0.")
    next_run = time_gauge("next_run", "The next fire time.")
    due = time_gauge("success_due", "When the first slot since the last success times out.")
    for row in status.job_rows(state, jobs):
        name = row.job.name
        succeeded_at = runs.last_success(state.store, name)
        states.add_metric([name, row.state], 1)
        success.add_metric([name], succeeded_at.timestamp() if succeeded_at else 0)
        if row.last_run:
            last_run.add_metric([name, row.last_run.status], 1)
        if row.next_run:
            next_run.add_metric([name], row.next_run.timestamp())
        if slot := _first_owed_slot(state.store, row, succeeded_at):
            due.add_metric([name], slot.timestamp() + row.job.entry.timeout)
    return [states, last_run, success, next_run, due]


def _first_owed_slot(
    store: Store, row: status.JobRow, succeeded_at: datetime | None
) -> datetime | None:
    """Return the first slot that no good run has followed. It may be in the future."""
    has_failed = row.last_run and row.last_run.status not in runs.GOOD
    if not row.job.schedule or (row.pause_reason and not has_failed):
        return None
    owed_since = slots.owed_since(store, row.job)
    # A job's first wake-up comes just after the slot that it runs.
    since = max(succeeded_at, owed_since) if succeeded_at else owed_since - ON_TIME
    return next(row.job.schedule.after(since), None)
