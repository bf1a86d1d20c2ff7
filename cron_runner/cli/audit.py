"""The `audit` command."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from cron_runner.audit.listings import ADJUSTMENT_COLUMNS, REFUSAL_COLUMNS, Row, by_time
from cron_runner.audit.tally import KEYS, Scope, Tally, columns
from cron_runner.cli import common
from cron_runner.cli.audit_tables import print_adjustments, print_refusals, print_spend
from cron_runner.cli.output import print_csv, print_json, warn
from cron_runner.log.files import day_files
from cron_runner.log.reader import Reader
from cron_runner.schedule.durations import parse_duration


def _keys(text: str) -> list[str]:
    keys = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    if not keys or not set(keys) <= set(KEYS):
        raise ValueError(f"write some of {','.join(KEYS)}, not {text!r}")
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
    """Parse the end of a range. A whole day is included."""
    if re.fullmatch(r"(?i)[\d-]{10}|today|yesterday", text):
        return _since(text) + timedelta(days=1)
    return _since(text)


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
    help=f"Some of {','.join(KEYS)}.",
)
@click.option("--since", type=_since, metavar="WHEN", help="A date, a time or a span such as 7d.")
@click.option("--until", type=_until, metavar="WHEN", help="Likewise. A date includes its day.")
@click.option("--job", "jobs", metavar="NAME", multiple=True, help="Only this job.")
@click.option("--server", "servers", metavar="NAME", multiple=True, help="Only this server.")
@click.option("--refusals", is_flag=True, help="List each refusal instead.")
@click.option("--adjustments", is_flag=True, help="List each adjustment and grant instead.")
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
    adjustments: bool,
    form: str,
    as_json: bool,
) -> None:
    """Total the spend in the state's logs, in FILEs or folders (gzip too), or on stdin.

    Days, and times with no offset, are UTC.
    """
    if refusals and adjustments:
        raise click.UsageError("give --refusals or --adjustments, not both")
    form = "json" if as_json else form
    scope = Scope(since, until, jobs, servers)
    if form == "html":
        from cron_runner.audit.page import as_html  # jinja2 is slow to import

        tally = _read(files, scope, Tally(["day"], keeps=["refusals", "adjustments", "limits"]))
        click.echo(as_html(tally).encode())
    elif refusals:
        rows = by_time(_read(files, scope, Tally(by, keeps=["refusals"])).refusals)
        if form == "table":
            return print_refusals(rows)
        _print(form, REFUSAL_COLUMNS, rows)
    elif adjustments:
        rows = by_time(_read(files, scope, Tally(by, keeps=["adjustments"])).adjustments)
        if form == "table":
            return print_adjustments(rows)
        _print(form, ADJUSTMENT_COLUMNS, rows)
    elif form == "table":
        print_spend(_read(files, scope, Tally(by, keeps=["adjustments", "peaks"])), by)
    else:
        _print(form, columns(by), _read(files, scope, Tally(by)).rows(by))


def _read(files: Sequence[Path], scope: Scope, tally: Tally) -> Tally:
    """Add the files' events to the tally, or else the state's, and warn of any damage."""
    paths = []
    for path in files:
        paths += day_files(path, scope.since, scope.until) if path.is_dir() else [path]
    if not files:
        from cron_runner.cli.home import existing_state  # it would double an audit of files

        paths = day_files(existing_state().logs, scope.since, scope.until)
    reader = Reader()
    for batch in reader.batches(paths):
        tally.add(scope.select(batch))
    for warning in reader.warnings(may_lack_starts=bool(scope.since)):
        warn(warning)
    return tally


def _print(form: str, header: list[str], rows: list[Row]) -> None:
    if form == "csv":
        print_csv(header, rows)
    else:
        print_json(rows)
