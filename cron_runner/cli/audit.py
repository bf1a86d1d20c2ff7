"""The `audit` command."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cron_runner.cli import common
from cron_runner.cli.output import bar, print_json, print_table, warn
from cron_runner.redaction import printable
from cron_runner.schedule.durations import parse_duration
from cron_runner.spend.amounts import ZERO, against, plain, rounded

if TYPE_CHECKING:
    from cron_runner.audit.tally import Row, Tally

_KEYS = ("job", "server", "tool", "day", "run")
_FIGURES = ["spent", "calls", "refusals", "unknown", "declared", "reported", "balance_taken"]
_REFUSAL = [
    "timestamp",
    "job",
    "run",
    "server",
    "tool",
    "reason",
    "cost",
    "spent",
    "spend_limit",
    "unit",
]


def _keys(text: str) -> list[str]:
    keys = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    if not keys or not set(keys) <= set(_KEYS):
        raise ValueError(f"write some of {','.join(_KEYS)}, not {text!r}")
    return keys


def _since(text: str) -> datetime:
    days_back = {"today": 0, "yesterday": 1}.get(text.lower())
    try:
        if days_back is not None:
            return _since(f"{datetime.now(UTC).date() - timedelta(days_back)}")
        if not re.match(r"[12]\d{3}-", text):
            return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"write a date, a time or a span (2027-01-31, 7d), not {text!r}") from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _until(text: str) -> datetime:
    """A whole day is included."""
    return _since(text) + timedelta(bool(re.fullmatch(r"(?i)[\d-]{10}|today|yesterday", text)))


@click.command()
@click.argument(
    "files",
    metavar="[FILE... or -]",
    nargs=-1,
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
)
@click.option(
    "--by",
    type=_keys,
    default="job,server",
    metavar="KEYS",
    show_default=True,
    help=f"Some of {','.join(_KEYS)}.",
)
@click.option("--since", type=_since, metavar="WHEN", help="A date, a time or a span such as 7d.")
@click.option("--until", type=_until, metavar="WHEN", help="Likewise. A date includes its day.")
@click.option("--job", "jobs", metavar="NAME", multiple=True, help="Only this job.")
@click.option("--server", "servers", metavar="NAME", multiple=True, help="Only this server.")
@click.option("--refusals", is_flag=True, help="List each refusal instead.")
@click.option(
    "--format", "form", type=click.Choice(["table", "json", "csv", "html"]), default="table"
)
@common.json_option
@common.home_option
def audit(
    files: Sequence[Path],
    by: list[str],
    since: datetime | None,
    until: datetime | None,
    jobs: Sequence[str],
    servers: Sequence[str],
    refusals: bool,
    form: str,
    as_json: bool,
) -> None:
    """Total the spend in the state's logs, in FILEs or folders (gzip too), or on stdin.

    Days, and times with no offset, are UTC.
    """
    from cron_runner.audit.reader import Reader
    from cron_runner.audit.sources import day_files
    from cron_runner.audit.tally import Scope, Tally

    form = "json" if as_json else form
    scope, reader = Scope(since, until, jobs, servers), Reader()
    if form == "html":
        tally = Tally(["day"], keeps=["refusals", "endings"])
    else:
        tally = Tally(by, keeps=["refusals"] if refusals else ["peaks"] if form == "table" else [])
    with common.clear_errors():
        places = files or [common.log_folder()]
        paths = [
            each
            for path in places
            for each in (day_files(path, since, until) if path.is_dir() or not files else [path])
        ]
        for batch in reader.batches(paths):
            tally.add(scope.select(batch))
    for warning in reader.warnings(may_lack_starts=bool(since)):
        warn(warning)
    _print(tally, by, refusals, form)


def _print(tally: "Tally", by: list[str], refusals: bool, form: str) -> None:
    if form == "html":
        from cron_runner.audit.page import as_html

        return click.echo(as_html(tally).encode())
    rows = sorted(tally.refusals, key=itemgetter("timestamp")) if refusals else tally.rows(by)
    if form == "json":
        print_json(rows)
    elif form == "csv":
        from cron_runner.audit.spreadsheet import as_csv

        click.echo(
            as_csv(_REFUSAL if refusals else [*by, "unit", *_FIGURES], rows).encode(), nl=False
        )
    elif not rows:
        click.echo("No refusals." if refusals else "No calls.")
    elif refusals:
        _print_refusals(rows)
    else:
        _print_spend(tally, rows, by)


def _print_refusals(rows: list["Row"]) -> None:
    lines = []
    for run, refusals in groupby(rows, key=itemgetter("run")):
        for number, row in enumerate(refusals):
            if not number:
                when = row["timestamp"][:16].replace("T", " ")
                lines.append(f"{when} UTC  {row['job']}, run {run}")
            spend = against(row["spent"], row["spend_limit"], row["unit"])
            figures = f"costs {plain(row['cost'])}; spent {spend}"
            lines.append(f"  {row['server']}/{row['tool']} ({row['reason']}) {figures}")
    click.echo(printable("\n".join(lines)))


def _print_spend(tally: "Tally", rows: list["Row"], by: list[str]) -> None:
    from cron_runner.audit.tally import has_vendor_figures

    totals: dict[str, Decimal] = {}
    cells = []
    for row in rows:
        totals[row["unit"]] = totals.get(row["unit"], ZERO) + row["spent"]
        share = tally.peaks.get(tuple(row[key] for key in [*by, "unit"]))
        gauge = "" if share is None else f"{bar(share, Decimal(1), 8)} {share:.0%}"
        counts = [row["calls"], row["refusals"] or "", row["unknown"] or ""]
        cells.append([*_names(row, by), row["spent"], row["unit"], *counts, gauge])
    names, counted = [key.title() for key in by], ["Calls", "Refused", "Unknown"]
    print_table([*names, "Spent", "Unit", *counted, "Peak of limit"], cells, ["Spent", *counted])
    spent = [f"{rounded(total)} {unit}" for unit, total in totals.items() if total]
    click.echo(f"\nTotal: {printable(', '.join(spent)) or 'nothing'}")
    if beside := [row for row in tally.rows(["server"]) if has_vendor_figures(row)]:
        figures = ["Declared", "Reported", "Charged", "Balance fell by"]
        keys = "server", "unit", "declared", "reported", "spent", "balance_taken"
        click.echo()
        print_table(
            ["Server", "Unit", *figures], [[row[key] for key in keys] for row in beside], figures
        )


def _names(row: "Row", by: list[str]) -> list[Any]:
    return [row[key][:8] if key == "run" else row[key] for key in by]


COMMANDS = [audit]
