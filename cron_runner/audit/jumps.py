"""Finds the days on which spend jumped, and the job and the tool behind each.

What is usual is the median of the last few days with spend, so that neither a weekly job's idle
days nor slow growth make a job's every run a jump.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from statistics import median, median_low

from msgspec import Struct

from cron_runner.audit.listings import Row
from cron_runner.spend.amounts import ZERO

NEIGHBOURS = 7
"""How many days say what is usual: those before, and after for the first days of a report."""
FEWEST_NEIGHBOURS = 3
DAY_FACTORS = Decimal("1.5"), Decimal("1.3")
"""All jobs together have jumped at so many times their usual, and their second highest day.

The second keeps spend that always varies widely from jumping often.
"""
JOB_FACTORS = Decimal(3), Decimal(2)
"""Likewise for one job."""
LEAST_SHARE = Decimal("0.01")
"""Of a usual day. A job's rise that is smaller is not worth a mention."""

Series = Mapping[str, Decimal]
"""Spend by day."""


class Cause(Struct, frozen=True):
    """The tool whose spend rose most. An adjustment has no calls."""

    server: str
    tool: str
    spent: Decimal
    calls: int
    usual_calls: int


class Jump(Struct, frozen=True):
    day: str
    job: str
    spent: Decimal
    usual: Decimal
    day_spent: Decimal
    """By all jobs."""
    usual_day: Decimal
    cause: Cause

    @property
    def rise(self) -> Decimal:
        return self.spent - self.usual


def find_jumps(rows: Sequence[Row]) -> list[Jump]:
    """Find the jumps in rows by day, job, server and tool. The largest rise comes first."""
    days: defaultdict[str, Decimal] = defaultdict(Decimal)
    jobs: defaultdict[str, dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    tools: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in rows:
        days[row["day"]] += row["spent"]
        jobs[row["job"]][row["day"]] += row["spent"]
        tools[row["job"], row["day"]].append(row)
    found: dict[tuple[str, str], list[str]] = {}
    usual_days = {}
    for day, others in _with_neighbours(days):
        usual_days[day] = _usual(days, others)
        if days[day] >= _threshold(days, others, DAY_FACTORS):
            rises = {job: each.get(day, ZERO) - _usual(each, others) for job, each in jobs.items()}
            job = max(rises, key=rises.__getitem__)
            if rises[job] > 0:
                found[job, day] = others
    for job, series in jobs.items():
        for day, others in _with_neighbours(series):
            if series[day] < _threshold(series, others, JOB_FACTORS):
                continue
            # A day has no usual if an adjustment has taken all of it back.
            if series[day] - _usual(series, others) >= usual_days.get(day, ZERO) * LEAST_SHARE:
                found[job, day] = others
    jumps = [
        Jump(
            day,
            job,
            spent=jobs[job][day],
            usual=_usual(jobs[job], others),
            day_spent=days[day],
            usual_day=usual_days.get(day, ZERO),
            cause=_cause(tools[job, day], [tools[job, other] for other in others]),
        )
        for (job, day), others in found.items()
        if tools[job, day]
    ]
    return sorted(jumps, key=lambda jump: jump.rise, reverse=True)


def _with_neighbours(series: Series) -> Iterator[tuple[str, list[str]]]:
    """Yield each day that has spend, with its neighbours, if there are enough to judge by."""
    days = sorted(day for day, spent in series.items() if spent > 0)
    if len(days) > FEWEST_NEIGHBOURS:
        for place, day in enumerate(days):
            first = max(place - NEIGHBOURS, 0)
            yield day, [other for other in days[first : first + NEIGHBOURS + 1] if other != day]


def _usual(series: Series, days: Sequence[str]) -> Decimal:
    return median(series.get(day, ZERO) for day in days)


def _threshold(series: Series, days: Sequence[str], factors: tuple[Decimal, Decimal]) -> Decimal:
    """Return the least spend in a day that is a jump."""
    second_highest = sorted(series[day] for day in days)[-2]
    return max(_usual(series, days) * factors[0], second_highest * factors[1])


def _cause(on_the_day: Sequence[Row], on_other_days: Sequence[Sequence[Row]]) -> Cause:
    def each_day(row: Row, figure: str) -> list[Decimal]:
        name = row["server"], row["tool"]
        return [
            sum((each[figure] for each in rows if (each["server"], each["tool"]) == name), ZERO)
            for rows in on_other_days
        ]

    row = max(on_the_day, key=lambda each: each["spent"] - median(each_day(each, "spent")))
    usual_calls = int(median_low(each_day(row, "calls")))
    return Cause(row["server"], row["tool"], row["spent"], row["calls"], usual_calls)
