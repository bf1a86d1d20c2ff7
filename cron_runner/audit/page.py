"""The audit as one HTML page, which needs no network and no script."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from operator import attrgetter, itemgetter

import jinja2
from msgspec import Struct, field

from cron_runner.audit.budgets import Budgets
from cron_runner.audit.charts import Calendar, Chart, Measure, colours
from cron_runner.audit.jumps import Jump
from cron_runner.audit.listings import Row
from cron_runner.audit.refusals import Refusal, by_cause, refusals_in
from cron_runner.audit.runs import Run, Runs, limit_use
from cron_runner.audit.tally import NO_JOB, Scope, Tally
from cron_runner.log.reader import Event
from cron_runner.redaction import printable
from cron_runner.spend.amounts import USD, ZERO, counted, plain, rounded
from cron_runner.spend.totals import Total

LONGEST = {
    "jumps": 6,
    "tools": 10,
    "limits": 12,
    "marks": 300,
    "runs": 30,
    "causes": 12,
    "refusals": 100,
    "sources": 5,
}
"""Where each list is cut. Jobs, budgets and adjustments never are."""
_COUNTS = ("calls", "refusals", "unknown", "unmetered_runs")


class JobLine(Struct):
    """One job's line in the list of who spent."""

    name: str
    total: Total = field(default_factory=Total)
    counts: Counter[str] = field(default_factory=Counter)
    marks: Counter[str] = field(default_factory=Counter)
    """How many of its runs had each fault."""
    jump_days: set[str] = set()


class Page:
    """Gathers what the page shows from events, and writes it."""

    def __init__(self, scope: Scope, files: Sequence[str]) -> None:
        """`files` are the logs that were named, if any."""
        self._scope = scope
        self._files = files
        self._tally = Tally(["day"], keeps=["adjustments"])
        self._runs = Runs(scope.servers)
        self._budgets = Budgets()
        self._refusals: list[Refusal] = []
        self._latest = ""

    def add(self, events: list[Event]) -> None:
        self._runs.add_ends(events)
        events = self._scope.select(events)
        self._latest = max([self._latest, *map(attrgetter("timestamp"), events)])
        self._runs.add(events)
        self._budgets.add(events)
        self._refusals += refusals_in(events)
        self._tally.add(events)  # last, as it cuts the times down to days

    def as_html(self, warnings: Sequence[str]) -> str:
        """Write the page. `warnings` tell of damage to the logs."""
        total, runs = self._tally.total(), self._runs.finish()
        rows = self._tally.rows(["day", "job", "server", "tool"])
        calendar = Calendar({row["day"] for row in rows})
        measures = [Measure(USD), *(Measure(unit, server) for server, unit in total.unconverted)]
        charts = [Chart(each, spend, calendar) for each in measures if (spend := each.select(rows))]
        return _template().render(
            scope=self._scope,
            files=self._files,
            warnings=warnings,
            calendar=calendar,
            total=total,
            counts={key: sum(row[key] for row in rows) for key in _COUNTS} | {"runs": len(runs)},
            jobs=_job_lines(rows, runs, charts),
            charts=charts,
            colours=colours(charts),
            jumps=_jumps(charts),
            budgets=self._budgets.standings(self._latest),
            latest=self._latest,
            limits=limit_use(runs),
            faulty=sorted((run for run in runs if run.marks), key=lambda run: not run.passed),
            faults=Counter(mark for run in runs for mark in run.marks),
            vendors=self._tally.vendor_rows(),
            adjustments=sorted(self._tally.adjustments, key=itemgetter("timestamp"), reverse=True),
            causes=by_cause(self._refusals),
            refusals=sorted(self._refusals, key=attrgetter("timestamp"), reverse=True),
        )


def _job_lines(rows: Sequence[Row], runs: Sequence[Run], charts: Sequence[Chart]) -> list[JobLine]:
    """List every job, by its spend in USD."""
    names = {row["job"] for row in rows} | {run.job for run in runs}
    lines = {name: JobLine(name) for name in sorted(names)}
    for row in rows:
        line = lines[row["job"]]
        line.total.usd += row["usd"] or ZERO
        line.total.add(row["server"], row["unconverted_spent"], row["unit"])
        line.total.is_unmetered |= bool(row["unmetered_runs"])
        line.counts["calls"] += row["calls"]
        line.counts["refusals"] += row["refusals"]
    for run in runs:
        lines[run.job].counts["runs"] += 1
        lines[run.job].marks.update(run.marks)
    for chart in charts:
        for jump in chart.jumps:
            lines[jump.job].jump_days.add(jump.day)
    return sorted(lines.values(), key=lambda line: (-line.total.usd, not line.total.unconverted))


def _jumps(charts: Sequence[Chart]) -> list[tuple[Measure, Jump]]:
    """Put each job's largest jump ahead of any job's second, so that one cannot fill the list."""
    seen: Counter[str] = Counter()
    ranked = []
    for chart in charts:
        for jump in chart.jumps:
            ranked.append((seen[jump.job], chart.measure, jump))
            seen[jump.job] += 1
    return [(measure, jump) for _, measure, jump in sorted(ranked, key=itemgetter(0))]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cron_runner.audit", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_without_controls,
    )
    environment.globals["longest"] = LONGEST
    environment.filters |= {
        "amount": _amount,
        "exact": plain,
        "tick": _tick,
        "length_of": _length_of,
        "share_of": _share_of,
        "counted": counted,
        "minute": _minute,
        "job_name": lambda job: job or NO_JOB,
    }
    return environment.get_template("page.html")


def _without_controls(value: object) -> object:
    """Escape control characters, some of which reverse the text around them. Markup stays."""
    return printable(value) if type(value) is str else value


def _amount(amount: Decimal, unit: str) -> str:
    """Round an amount. Dollars have their cents, unless that is too few figures."""
    if unit == USD and amount.copy_abs() >= Decimal("0.1"):
        return f"{amount:,.2f}"
    return rounded(amount)


def _length_of(part: Decimal, whole: Decimal) -> str:
    """Format a share for CSS, within 0 and 100%."""
    return f"{min(max(part / whole, ZERO), Decimal(1)):.2%}" if whole > 0 else "0%"


def _share_of(part: Decimal, whole: Decimal) -> str:
    """Format a share for reading. It is 0% or 100% only if it is so exactly."""
    share = part / whole
    if 0 < share < Decimal("0.01"):
        return "under 1%"
    if Decimal("0.99") < share < 1:
        return "99%"
    return f"{share:,.0%}"


def _tick(amount: Decimal) -> str:
    """Format a round figure on an axis, where there is room for six characters."""
    for power, suffix in (12, "T"), (9, "G"), (6, "M"), (3, "k"):
        if amount >= 10**power:
            return plain(amount.scaleb(-power)) + suffix
    return plain(amount)


def _minute(moment: str | datetime) -> str:
    if isinstance(moment, datetime):
        with suppress(OverflowError):  # a damaged time
            moment = moment.astimezone(UTC)
        moment = moment.isoformat()
    return moment[:16].replace("T", " ")
