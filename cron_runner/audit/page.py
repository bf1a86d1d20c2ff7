"""The audit as one HTML page, which needs no network and no script."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from decimal import Decimal
from operator import itemgetter
from typing import Any

import jinja2
from msgspec import Struct

from cron_runner.audit.listings import Row
from cron_runner.audit.tally import NO_JOB, Tally
from cron_runner.spend.amounts import USD, ZERO, plain, rounded

MAX_JOBS = 7
MAX_TOOLS = 8
MAX_REFUSALS = 200
MAX_DOTS = 300
MAX_BARS = 400
OTHER_JOBS = "other jobs"
_COUNTS = ("calls", "refusals", "unknown", "unmetered_runs")
_AXIS_STEPS = [Decimal(step) for step in ("1", "1.5", "2", "3", "4", "6", "8", "10")]


class Measure(Struct, frozen=True):
    """What one chart adds up: USD across all servers, or one server's spend that has no rate."""

    unit: str
    server: str | None = None

    def select(self, rows: Sequence[Row]) -> list[Row]:
        """Return the rows that have spend of this kind, with that spend as `spent`."""
        if self.server is None:
            return [row | {"spent": row["usd"]} for row in rows if row["usd"]]
        return [
            row | {"spent": row["unconverted_spent"]}
            for row in rows
            if row["unconverted"] == [self.server] and row["unit"] == self.unit
        ]


class Segment(Struct, frozen=True):
    """One job's part of a day's bar."""

    job: str
    spent: Decimal
    height: Decimal


class Chart(Struct, frozen=True):
    measure: Measure
    top: Decimal
    by_job: dict[str, Decimal]
    days: dict[str, list[Segment]]
    tools: list[Row]


def as_html(tally: Tally) -> str:
    total = tally.total()
    daily, tools = tally.rows(["day", "job", "server"]), tally.rows(["server", "tool"])
    days = _every_day([row["day"] for row in daily])
    measures = [Measure(USD), *(Measure(unit, server) for server, unit in total.unconverted)]
    spend = {measure: rows for measure in measures if (rows := measure.select(daily))}
    jobs = _main_jobs(spend.values())
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cron_runner.audit", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"amount": rounded, "exact": plain, "percent": _percent}
    return environment.get_template("page.html").render(
        total=total,
        days=days,
        colours={job: number for number, job in enumerate(jobs)},
        charts=[_chart(measure, rows, tools, days, jobs) for measure, rows in spend.items()],
        counts={key: sum(row[key] for row in daily) for key in _COUNTS},
        limits=_limit_use(tally),
        vendors=tally.vendor_rows(),
        adjustments=sorted(tally.adjustments, key=itemgetter("timestamp"), reverse=True),
        refusals=sorted(tally.refusals, key=itemgetter("timestamp"), reverse=True)[:MAX_REFUSALS],
    )


def _chart(
    measure: Measure, daily: list[Row], tools: list[Row], days: list[str], jobs: list[str]
) -> Chart:
    stacks: defaultdict[str, dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    by_job: defaultdict[str, Decimal] = defaultdict(Decimal)
    for row in daily:
        job = row["job"] if row["job"] in jobs else OTHER_JOBS
        if not row["job"]:
            job = NO_JOB
        by_job[job] += row["spent"]
        stacks[row["day"]][job] += row["spent"]
    order = sorted(by_job, key=by_job.__getitem__, reverse=True)
    # An adjustment has no calls, and is no tool.
    paid = [row for row in measure.select(tools) if row["calls"] and row["spent"] > 0]
    return Chart(
        measure,
        top=_round_up(max(ZERO, *(sum(stacks[day].values(), ZERO) for day in days))),
        by_job={job: by_job[job] for job in order},
        days={day: _bar(stacks[day], order) for day in days},
        tools=sorted(paid, key=itemgetter("spent"), reverse=True)[:MAX_TOOLS],
    )


def _bar(stack: dict[str, Decimal], order: list[str]) -> list[Segment]:
    """Split a day's total among its jobs. An amount below 0 shortens the whole bar."""
    paid = {job: stack[job] for job in order if stack.get(job, ZERO) > 0}
    net, gross = sum(stack.values(), ZERO), sum(paid.values(), ZERO)
    return [Segment(job, spent, spent * net / gross) for job, spent in paid.items()]


def _main_jobs(charts: Iterable[list[Row]]) -> list[str]:
    """Pick the jobs with the largest shares of the charts, which get a colour each."""
    shares: defaultdict[str, Decimal] = defaultdict(Decimal)
    for rows in charts:
        paid = [row for row in rows if row["job"] and row["spent"] > 0]
        whole = sum((row["spent"] for row in paid), ZERO)
        for row in paid:
            shares[row["job"]] += row["spent"] / whole
    return sorted(shares, key=shares.__getitem__, reverse=True)[:MAX_JOBS]


def _limit_use(tally: Tally) -> list[dict[str, Any]]:
    """Group the runs by job and server, with the group that came nearest its limit first."""
    groups: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
    refused = {(row["run"], row["server"]) for row in tally.refusals}
    for row in tally.limits:
        is_refused = (row["run"], row["server"]) in refused
        groups[row["job"], row["server"]].append(row | {"is_refused": is_refused})
    limits = [
        {
            "runs": runs[-MAX_DOTS:],
            "count": len(runs),
            "refused": len([run for run in runs if run["is_refused"]]),
            "nearest": max(runs, key=itemgetter("share")),
        }
        for runs in groups.values()
    ]
    return sorted(limits, key=lambda each: each["nearest"]["share"], reverse=True)


def _every_day(seen: Sequence[str]) -> list[str]:
    try:
        first, last = date.fromisoformat(min(seen)), date.fromisoformat(max(seen))
    except ValueError:
        return sorted(set(seen))[-MAX_BARS:]
    count = min((last - first).days + 1, MAX_BARS)
    return [str(last - timedelta(days=back)) for back in reversed(range(count))]


def _round_up(peak: Decimal) -> Decimal:
    """Choose a round figure for the top of an axis."""
    steps = (step.scaleb(peak.adjusted()) for step in _AXIS_STEPS)
    return next(step for step in steps if step >= peak)


def _percent(part: Decimal, whole: Decimal) -> str:
    return f"{min(max(part / whole, ZERO), Decimal(1)):.2%}"
