"""The audit as tables for a person to read."""

from collections.abc import Sequence
from decimal import Decimal
from itertools import groupby
from operator import itemgetter

import click

from cron_runner.audit.listings import Row, by_time
from cron_runner.audit.tally import NO_JOB, TAG, Tally
from cron_runner.cli.output import bar, print_table
from cron_runner.redaction import printable
from cron_runner.spend.amounts import against, plain, rounded


def print_spend(tally: Tally, by: Sequence[str]) -> None:
    """Print the rows and their total, then any adjustments, grants and vendors' own figures."""
    if rows := tally.rows(by):
        counts = ["Calls", "Refused", "Unknown", "Unmetered runs"]
        print_table(
            [*map(_heading, by), "Spent", "Unit", "USD", *counts, "Peak of limit"],
            [_spend_cells(row, by) for row in rows],
            numbers=["Spent", "USD", *counts],
        )
        click.echo(printable(f"\nTotal: {tally.total().describe()}"))
    else:
        click.echo("No calls.")
    if tally.adjustments:
        click.echo()
        print_adjustments(by_time(tally.adjustments))
    if vendors := tally.vendor_rows():
        figures = ["Declared", "Reported", "Charged", "Balance fell by"]
        keys = "server", "unit", "declared", "reported", "spent", "balance_taken"
        click.echo()
        print_table(
            ["Server", "Unit", *figures], [[row[key] for key in keys] for row in vendors], figures
        )


def print_refusals(rows: Sequence[Row]) -> None:
    lines = []
    for run, refusals in groupby(rows, key=itemgetter("run")):
        for number, row in enumerate(refusals):
            if not number:
                lines.append(f"{utc_minute(row['timestamp'])}  {row['job']}, run {run}")
            spend = against(row["spent"], row["spend_limit"], row["unit"])
            figures = f"costs {plain(row['cost'])}; spent {spend}"
            lines.append(f"  {row['server']}/{row['tool']} ({row['reason']}) {figures}")
    click.echo(printable("\n".join(lines)) or "No refusals.")


def print_adjustments(rows: Sequence[Row]) -> None:
    lines = []
    for row in rows:
        what = f"{plain(row['amount'])} {row['unit']}"
        if row["server"]:
            what += f" on {row['server']}"
        if row["job"]:
            what += f" for {row['job']}"
        if row["charged_at"]:
            what += f", counted on {row['charged_at'][:10]}"
        when = utc_minute(row["timestamp"])
        lines.append(f"{when}  {row['kind']} by {row['by']}, id {row['run'][:8]}")
        lines.append(f"  {what}: {' '.join(row['reason'].split())}")
    click.echo(printable("\n".join(lines)) or "No adjustments or grants.")


def utc_minute(timestamp: str) -> str:
    return f"{timestamp[:10]} {timestamp[11:16]} UTC"


def _heading(key: str) -> str:
    return printable(f"Tag {key.removeprefix(TAG)}") if key.startswith(TAG) else key.title()


def _spend_cells(row: Row, by: Sequence[str]) -> list[object]:
    spent, unit, usd, peak = row["spent"], row["unit"], row["usd"], row.get("peak")
    if row["unmetered_runs"] and not spent:  # 0 would read as free
        spent = "not metered"
    if row["server"] and "server" not in by:
        unit = f"{unit} on {row['server']}"
    if usd is not None and (row["unconverted"] or row["unmetered_runs"]):
        usd = f"(part) {rounded(usd)}"
    gauge = "" if peak is None else f"{bar(peak, Decimal(1), 8)} {peak:.0%}"
    counts = [row["calls"], *(row[key] or "" for key in ("refusals", "unknown", "unmetered_runs"))]
    return [*(_name(row, key) for key in by), spent, unit, usd, *counts, gauge]


def _name(row: Row, key: str) -> object:
    if key == "run":
        return row["run"][:8] or "(no run)"
    if key == "job":
        return row["job"] or NO_JOB
    if key == "item":
        return row["item"] or "(no item)"
    if key.startswith(TAG):
        return row[key] or "(no tag)"
    return row[key]
