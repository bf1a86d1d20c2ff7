"""Lays out spend over time as stacked bars: one chart in USD, and one for each unconverted unit."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from itertools import zip_longest
from math import ceil
from operator import itemgetter

from msgspec import Struct

from cron_runner.audit.jumps import Jump, find_jumps
from cron_runner.audit.listings import Row
from cron_runner.spend.amounts import ZERO

MAX_BARS = 100
COLOURS = 8
"""As many as page.css has."""
_ALWAYS_COLOURED = 4
_AXIS_STEPS = [Decimal(step) for step in ("1", "1.5", "2", "3", "4", "5", "6", "8", "10")]


class Measure(Struct, frozen=True):
    """What one chart adds up: USD across all servers, or one server's spend that has no rate."""

    unit: str
    server: str | None = None

    @property
    def name(self) -> str:
        return f"{self.unit} on {self.server}" if self.server else self.unit

    def select(self, rows: Sequence[Row]) -> list[Row]:
        """Return the rows that have spend of this kind, with that spend as `spent`."""
        if self.server is None:
            return [row | {"spent": row["usd"]} for row in rows if row["usd"]]
        return [
            row | {"spent": row["unconverted_spent"]}
            for row in rows
            if row["unconverted"] == [self.server] and row["unit"] == self.unit
        ]


class Calendar:
    """Divides all the days of a report among bars: of a day each, or of whole weeks."""

    def __init__(self, days: Iterable[str]) -> None:
        self._dates = {}
        for day in days:
            with suppress(ValueError):  # a damaged time
                self._dates[day] = date.fromisoformat(day)
        self.first = min(self._dates.values(), default=date.min)
        self.last = max(self._dates.values(), default=date.min)
        self.days = (self.last - self.first).days + 1 if self._dates else 0
        self.bar_days = 1 if self.days <= MAX_BARS else 7 * ceil(self.days / MAX_BARS / 7)
        self.bars = ceil(self.days / self.bar_days)

    def bar_of(self, day: str) -> int | None:
        if day not in self._dates:
            return None
        return (self._dates[day] - self.first).days // self.bar_days

    def start_of(self, bar: int) -> date:
        return self.first + timedelta(bar * self.bar_days)


class Segment(Struct, frozen=True):
    """One job's part of a bar. With no `job`, that of all the jobs that have no colour."""

    job: str | None
    spent: Decimal
    height: Decimal


class Bar(Struct, frozen=True):
    start: date
    spent: Decimal
    segments: list[Segment]
    has_jump: bool


class Chart:
    def __init__(self, measure: Measure, rows: Sequence[Row], calendar: Calendar) -> None:
        """`rows` are by day, job, server and tool, as the measure has selected them."""
        self.measure = measure
        self.jumps: list[Jump] = find_jumps(rows)
        self.by_job = _largest_first(rows)
        self.tools = _tools(rows)
        self.undated = ZERO
        """Spend that no bar holds, as its time is damaged."""
        self._calendar = calendar
        self._by_bar: defaultdict[int, list[Row]] = defaultdict(list)
        for row in rows:
            if (bar := calendar.bar_of(row["day"])) is None:
                self.undated += row["spent"]
            else:
                self._by_bar[bar].append(row)

    @property
    def top(self) -> Decimal:
        """Choose a round figure for the top of the axis."""
        sums = (sum((row["spent"] for row in rows), ZERO) for rows in self._by_bar.values())
        peak: Decimal = max([ZERO, *sums])
        steps = (step.scaleb(peak.adjusted()) for step in _AXIS_STEPS)
        return next(step for step in steps if step >= peak)

    def bars(self, coloured: Collection[str]) -> list[Bar]:
        jumped = {self._calendar.bar_of(jump.day) for jump in self.jumps}
        order = [*(job for job in self.by_job if job in coloured), None]
        bars = []
        for bar in range(self._calendar.bars):
            stack = dict.fromkeys(order, ZERO)
            for row in self._by_bar.get(bar, []):
                stack[row["job"] if row["job"] in coloured else None] += row["spent"]
            paid = {job: spent for job, spent in stack.items() if spent > 0}
            net, gross = sum(stack.values(), ZERO), sum(paid.values(), ZERO)
            # An amount below 0 shortens the whole bar.
            segments = [Segment(job, spent, spent * net / gross) for job, spent in paid.items()]
            bars.append(Bar(self._calendar.start_of(bar), net, segments, bar in jumped))
        return bars


def colours(charts: Sequence[Chart]) -> dict[str, int]:
    """Number the jobs that get a colour: the top spenders, those that jumped, then the next."""
    spenders = [job for jobs in zip_longest(*(chart.by_job for chart in charts)) for job in jobs]
    jumped = [jump.job for chart in charts for jump in chart.jumps]
    spenders = list(dict.fromkeys(filter(None, spenders)))
    jobs = dict.fromkeys(filter(None, [*spenders[:_ALWAYS_COLOURED], *jumped, *spenders]))
    return dict(zip(jobs, range(COLOURS), strict=False))


def _largest_first(rows: Sequence[Row]) -> dict[str, Decimal]:
    by_job: defaultdict[str, Decimal] = defaultdict(Decimal)
    for row in rows:
        by_job[row["job"]] += row["spent"]
    return dict(sorted(by_job.items(), key=itemgetter(1), reverse=True))


def _tools(rows: Sequence[Row]) -> list[Row]:
    tools: dict[tuple[str, str], Row] = {}
    for row in rows:
        blank = {"server": row["server"], "tool": row["tool"], "spent": ZERO, "calls": 0}
        tool = tools.setdefault((row["server"], row["tool"]), blank)
        tool["spent"] += row["spent"]
        tool["calls"] += row["calls"]
    # An adjustment has no calls, and is no tool.
    paid = [tool for tool in tools.values() if tool["calls"] and tool["spent"] > 0]
    return sorted(paid, key=itemgetter("spent"), reverse=True)
