"""Rows as CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from cron_runner.redaction import printable
from cron_runner.spend.amounts import plain


def as_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, Decimal):
        return plain(value)
    if isinstance(value, list):
        value = " ".join(value)
    if isinstance(value, str):
        # A server chooses its tools' names, and a spreadsheet would run one that is a formula.
        is_formula = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith("\t")
        return printable(f"'{value}" if is_formula else value)
    return value
