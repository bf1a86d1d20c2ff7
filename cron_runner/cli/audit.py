"""The `audit` command."""

import gc
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from cron_runner.audit.listings import ADJUSTMENT_COLUMNS, REFUSAL_COLUMNS, Row, by_time
from cron_runner.audit.tags import RunTags
from cron_runner.audit.tally import KEYS, TAG, Scope, Tally, columns
from cron_runner.cli import common
from cron_runner.cli.audit_tables import print_adjustments, print_refusals, print_spend
from cron_runner.cli.output import print_csv, print_json, warn
from cron_runner.log.files import STDIN, day_files
from cron_runner.log.reader import Event, Reader
from cron_runner.schedule.durations import parse_duration

_ALL_KEYS = f"{', '.join(KEYS)}, {TAG}NAME"


def _keys(text: str) -> list[str]:
    """Parse the keys of `--by`. A tag's name keeps its case, and runs up to the next comma."""
    keys = []
    for part in text.split(","):
        words, *tag = re.split(rf"(?i)\b{TAG}", part, maxsplit=1)
        keys += [*words.lower().split(), *(TAG + name.strip() for name in tag)]
    if not keys or not all(key in KEYS or re.match(f"{TAG}.", key) for key in keys):
        raise ValueError(f"write some of {_ALL_KEYS}, not {text!r}")
    return list(dict.fromkeys(keys))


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
    help=f"Some of {_ALL_KEYS}.",
)
@click.option("--since", type=_since, metavar="WHEN", help="A date, a time or a span such as 7d.")
@click.option("--until", type=_until, metavar="WHEN", help="Likewise. A date includes its day.")
@click.option("--job", "jobs", metavar="NAME", multiple=True, help="Only this job, or a glob.")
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
    gc.disable()  # sums and rows form no cycles, and there may be millions to look through
    if form == "html":
        from cron_runner.audit.page import Page  # jinja2 is slow to import

        page = Page(scope, ["stdin" if path == STDIN else str(path) for path in files])
        warnings = _read_logs(_sources(files), scope, page.add)
        click.echo(page.as_html(warnings).encode(errors="replace"))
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
    """Add the events in scope to the tally."""

    def add(events: list[Event]) -> None:
        if tally.tags.names:
            tally.tags.learn(events)
        tally.add(scope.select(events))

    sources = _sources(files)
    _read_logs(sources, scope, add)
    if tally.tags.names:
        _find_earlier_starts(sources, scope, tally.tags)
        for name in tally.tags.names:
            if name not in tally.tags.seen:
                seen = ", ".join(sorted(tally.tags.seen)) or "none"
                warn(f"no run that was read has the tag {name!r}; their tags: {seen}")
    return tally


def _sources(files: Sequence[Path]) -> Sequence[Path]:
    """Return the files and folders that were named, or else the state's logs."""
    if files:
        return files
    from cron_runner.cli.home import existing_state  # it would double an audit of files

    logs = existing_state().logs
    return [logs] if logs.exists() else []


def _read_logs(
    sources: Sequence[Path], scope: Scope, add: Callable[[list[Event]], None]
) -> list[str]:
    """Pass on the events of each log that may be in scope. Warn of any damage, and return it."""
    paths = []
    for path in sources:
        paths += day_files(path, scope.since, scope.until) if path.is_dir() else [path]
    reader = Reader()
    for batch in reader.batches(paths):
        add(batch)
    warnings = reader.warnings(may_lack_starts=bool(scope.since))
    for warning in warnings:
        warn(warning)
    return warnings


def _find_earlier_starts(sources: Sequence[Path], scope: Scope, tags: RunTags) -> None:
    """Read back through the days that `--since` left out, until each run's start is found."""
    earlier: set[Path] = set()
    for folder in filter(Path.is_dir, sources):
        earlier |= set(day_files(folder, None, scope.until)) - set(day_files(folder, scope.since))
    for path in sorted(earlier, key=lambda each: each.name, reverse=True):
        if not tags.lacks_starts:
            return
        for batch in Reader().batches([path]):
            tags.learn(batch)


def _print(form: str, header: list[str], rows: list[Row]) -> None:
    if form == "csv":
        print_csv(header, rows)
    else:
        print_json(rows)
