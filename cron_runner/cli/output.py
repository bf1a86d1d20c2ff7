"""Tables, JSON and CSV on stdout."""

import csv
import io
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, tzinfo
from decimal import Decimal
from typing import Any

import click
import msgspec

from cron_runner.redaction import printable
from cron_runner.spend.amounts import exact_json, normalize_amounts, plain, rounded

MAX_STYLED_ROWS = 1000
"""rich takes about a millisecond a row."""

STYLES = {"ok": "green", "refused": "yellow", "skipped": "dim", "running": "cyan"}
STYLES |= dict.fromkeys(["failed", "timed_out", "interrupted", "error", "unbounded"], "red")


def print_json(data: Any) -> None:
    click.echo(msgspec.json.format(exact_json(normalize_amounts(data)), indent=2))


def print_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Print rows as CSV that is safe to open in a spreadsheet."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_csv_cell(row[column]) for column in columns] for row in rows)
    click.echo(text.getvalue().encode(), nl=False)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, Decimal):
        return plain(value)
    if isinstance(value, list):
        value = " ".join(value)
    if isinstance(value, str):
        # A server chooses its tools' names, and a spreadsheet would run one that is a formula.
        is_formula = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith("\t")
        return printable(f"'{value}" if is_formula else value)
    return value


def print_table(
    columns: Sequence[str], rows: Sequence[Sequence[Any]], numbers: Collection[str] = ()
) -> None:
    """Print a table, with `numbers` aligned right, and without the columns that are empty."""
    cells = [[_cell(value) for value in row] for row in rows]
    used = [index for index in range(len(columns)) if any(row[index] for row in cells)]
    header, *body = ([row[index] for index in used] for row in [columns, *cells])
    on_the_right = [name in numbers for name in header]
    if sys.stdout.isatty() and len(body) <= MAX_STYLED_ROWS:
        return _print_styled(header, body, on_the_right)
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    signs = [">" if right else "<" for right in on_the_right]
    layout = "  ".join(f"{{:{sign}{width}}}" for sign, width in zip(signs, widths, strict=True))
    click.echo("\n".join(layout.format(*row).rstrip() for row in [header, *body]))


def bar(spent: Decimal, limit: Decimal | None, width: int = 10) -> str:
    """Draw spend against a limit. The bar is full only at the limit, and empty only at 0."""
    if not limit:
        return ""
    filled = min(max(int(width * spent / limit), 1), width) if spent > 0 else 0
    return "█" * filled + "░" * (width - filled)


def local_time(moment: datetime | str | None, zone: tzinfo | None = None) -> str:
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M}" if moment else ""


def warn(message: object) -> None:
    click.echo(f"Warning: {printable(str(message))}", err=True)


def _cell(value: Any) -> str:
    if isinstance(value, Decimal):
        return rounded(value)
    if isinstance(value, int):
        return f"{value:,}"
    return " ".join(printable(value or "").split())


def _print_styled(header: list[str], body: list[list[str]], on_the_right: list[bool]) -> None:
    from rich.console import Console  # slow to import, and of no use to a pipe
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for index, name in enumerate(header):
        # Short columns stay whole, so that it is the long ones that fold in a narrow terminal.
        is_short = on_the_right[index] or all(len(row[index]) <= 16 for row in body)
        justify: Any = "right" if on_the_right[index] else "left"
        table.add_column(name, justify=justify, no_wrap=is_short, overflow="fold")
    for row in body:
        table.add_row(*(Text(cell, STYLES.get(cell.partition(":")[0], "")) for cell in row))
    Console().print(table)
