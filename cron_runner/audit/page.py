"""The audit as one HTML page, which needs no network and no script."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from operator import itemgetter
from typing import Any

import jinja2

from cron_runner.audit.tally import Row, Tally, has_vendor_figures
from cron_runner.spend.amounts import ZERO, rounded

MOST_JOBS = 7
MOST_TOOLS = 8
MOST_REFUSALS = 200
MOST_DOTS = 300
MOST_BARS = 400
OTHER_JOBS = "other jobs"


@dataclass(frozen=True)
class Chart:
    """All that is drawn for one unit."""

    unit: str
    total: Decimal
    top: Decimal
    by_job: dict[str, Decimal]
    days: dict[str, dict[str, Decimal]]
    tools: list[Row]


def as_html(tally: Tally) -> str:
    daily = tally.rows(["day", "job"])
    days = _every_day([row["day"] for row in daily])
    jobs = _main_jobs(daily)
    tools = sorted(tally.rows(["server", "tool"]), key=itemgetter("spent"), reverse=True)
    units = sorted({row["unit"] for row in daily if row["spent"] > 0})
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cron_runner.audit", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"amount": rounded, "percent": _percent}
    return environment.get_template("page.html").render(
        days=days,
        colours={job: number for number, job in enumerate(jobs)},
        charts=[_chart(unit, daily, tools, days, jobs) for unit in units],
        counts={key: sum(row[key] for row in daily) for key in ("calls", "refusals", "unknown")},
        limits=_nearness(tally),
        vendors=[row for row in tally.rows(["server"]) if has_vendor_figures(row)],
        refusals=sorted(tally.refusals, key=itemgetter("timestamp"), reverse=True)[:MOST_REFUSALS],
    )


def _chart(
    unit: str, daily: list[Row], tools: list[Row], days: list[str], jobs: list[str]
) -> Chart:
    stacks: dict[str, dict[str, Decimal]] = {day: defaultdict(Decimal) for day in days}
    by_job: defaultdict[str, Decimal] = defaultdict(Decimal)
    for row in daily:
        if row["unit"] == unit and row["spent"] > 0:
            job = row["job"] if row["job"] in jobs else OTHER_JOBS
            by_job[job] += row["spent"]
            stacks.get(row["day"], defaultdict(Decimal))[job] += row["spent"]
    return Chart(
        unit,
        total=sum((row["spent"] for row in daily if row["unit"] == unit), ZERO),
        top=_round_up(max((sum(stack.values(), ZERO) for stack in stacks.values()), default=ZERO)),
        by_job=dict(sorted(by_job.items(), key=itemgetter(1), reverse=True)),
        days=stacks,
        tools=[row for row in tools if row["unit"] == unit and row["spent"] > 0][:MOST_TOOLS],
    )


def _main_jobs(daily: Sequence[Row]) -> list[str]:
    """Those with the largest share of some unit: they get a colour each."""
    totals: defaultdict[str, Decimal] = defaultdict(Decimal)
    shares: defaultdict[str, Decimal] = defaultdict(Decimal)
    paid = [row for row in daily if row["spent"] > 0]
    for row in paid:
        totals[row["unit"]] += row["spent"]
    for row in paid:
        shares[row["job"]] += row["spent"] / totals[row["unit"]]
    return sorted(shares, key=shares.__getitem__, reverse=True)[:MOST_JOBS]


def _nearness(tally: Tally) -> list[dict[str, Any]]:
    """For each job and server, its runs against their limit, the tightest first."""
    groups: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
    refused = {(row["run"], row["server"]) for row in tally.refusals}
    for row in tally.endings:
        is_refused = (row["run"], row["server"]) in refused
        groups[row["job"], row["server"]].append(row | {"is_refused": is_refused})
    limits = [
        {
            "runs": runs[-MOST_DOTS:],
            "count": len(runs),
            "refused": sum(run["is_refused"] for run in runs),
            "nearest": max(runs, key=itemgetter("share")),
        }
        for runs in groups.values()
    ]
    return sorted(limits, key=lambda each: each["nearest"]["share"], reverse=True)


def _every_day(seen: Sequence[str]) -> list[str]:
    try:
        first, last = date.fromisoformat(min(seen)), date.fromisoformat(max(seen))
    except ValueError:
        return sorted(set(seen))[-MOST_BARS:]
    count = min((last - first).days + 1, MOST_BARS)
    return [str(last - timedelta(days=back)) for back in reversed(range(count))]


def _round_up(peak: Decimal) -> Decimal:
    """A round figure for the top of an axis."""
    steps = (
        Decimal(step).scaleb(peak.adjusted())
        for step in ("1", "1.5", "2", "3", "4", "6", "8", "10")
    )
    return next(step for step in steps if step >= peak)


def _percent(part: Decimal, whole: Decimal) -> str:
    return f"{min(max(part / whole, ZERO), Decimal(1)):.2%}"
