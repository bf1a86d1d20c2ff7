"""The `audit` command."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cron_runner.cli import common
from cron_runner.cli.output import print_json, warn
from cron_runner.schedule.durations import parse_duration

if TYPE_CHECKING:
    from cron_runner.audit.tally import Detail, Tally

_KEYS = ("job", "server", "tool", "day", "run")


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
    from cron_runner.audit.tally import Scope, Tally
    from cron_runner.log.files import day_files
    from cron_runner.log.reader import Reader

    if refusals and adjustments:
        raise click.UsageError("give --refusals or --adjustments, not both")
    form = "json" if as_json else form
    listing: Detail | None = None
    if refusals or adjustments:
        listing = "refusals" if refusals else "adjustments"
    if form == "html":
        tally = Tally(["day"], keeps=["refusals", "adjustments", "endings"])
    elif listing:
        tally = Tally(by, keeps=[listing])
    else:
        tally = Tally(by, keeps=["adjustments", "peaks"] if form == "table" else [])
    scope, reader = Scope(since, until, jobs, servers), Reader()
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
    _print(tally, by, listing, form)


def _print(tally: "Tally", by: list[str], listing: "Detail | None", form: str) -> None:
    from cron_runner.audit.listings import ADJUSTMENT_COLUMNS, REFUSAL_COLUMNS
    from cron_runner.audit.tally import columns
    from cron_runner.cli.audit_tables import print_adjustments, print_refusals, print_spend
    from cron_runner.cli.output import as_csv

    if form == "html":
        from cron_runner.audit.page import as_html

        return click.echo(as_html(tally).encode())
    if listing == "refusals":
        header, rows = REFUSAL_COLUMNS, sorted(tally.refusals, key=itemgetter("timestamp"))
    elif listing == "adjustments":
        header, rows = ADJUSTMENT_COLUMNS, sorted(tally.adjustments, key=itemgetter("timestamp"))
    elif form == "table":
        return print_spend(tally, by)
    else:
        header, rows = columns(by), tally.rows(by)
    if form == "json":
        print_json(rows)
    elif form == "csv":
        click.echo(as_csv(header, rows).encode(), nl=False)
    elif listing == "refusals":
        print_refusals(rows)
    else:
        print_adjustments(rows)


COMMANDS = [audit]
