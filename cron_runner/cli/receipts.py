"""A run for a person to read: line by line as it happens, and as a receipt."""

import os
from decimal import Decimal
from pathlib import Path

from cron_runner.audit.batch import BatchTotals
from cron_runner.audit.next_command import next_command
from cron_runner.audit.receipt import Line, Receipt
from cron_runner.cli.listeners import describe_event
from cron_runner.cli.output import bar
from cron_runner.config.home import find_home
from cron_runner.log.events import Fields
from cron_runner.schedule.durations import format_duration
from cron_runner.spend.amounts import against, counted, rounded

SPEND_WARNINGS = ("limit_passed", "balance_mismatch", "reported_missing", "spend_orphaned")
"""The warnings that put a run's figures in doubt, or its limits."""


def call_line(line: Line) -> str:
    if line.cost:
        cost = f"{rounded(line.cost)} {line.unit}"
    elif line.outcome == "error":  # perhaps a paid call that never ran
        cost = "not charged"
    else:
        cost = "free"
    notes = [line.pricing, "approved" if line.is_approved else None]
    suffix = "".join(f" ({note})" for note in notes if note)
    text = line.message or f"{line.name}  {cost}{suffix}"
    return f"{line.outcome:<8} {text}"


def headline(receipt: Receipt) -> str:
    took = format_duration(round(receipt.duration_ms / 1000, 1))
    return f"{receipt.job}: {receipt.shown_status} after {took}, run {receipt.run_id}"


def spend_lines(receipt: Receipt) -> list[str]:
    shown = {name: each for name, each in receipt.ledger.items() if each.spent or each.limit}
    width = max(map(len, shown), default=0)
    return [
        f"{name:<{width}}  {bar(each.spent, each.limit, 20):<20}  "
        + against(each.spent, each.limit, each.unit)
        for name, each in shown.items()
    ]


def items_bar(batch: BatchTotals) -> str:
    ended = batch.states.total()
    return f"items  {bar(Decimal(ended), Decimal(batch.due), 20)}  {ended:,} of {batch.due:,}"


def item_line(event: Fields) -> str:
    why = (event["error"] or "").partition("\n")[0] if event["state"] != "waiting" else ""
    return f"{event['state'].replace('_', ' '):<8} item {event['item']}  {why}".rstrip()


def total_lines(receipt: Receipt) -> list[str]:
    """Give the total, the calls that it cannot account for, and the count of items."""
    lines = [f"Total: {receipt.total.describe()}"]
    lines += [receipt.batch.headline()] if receipt.batch else []
    for (server, tool), count in receipt.unlisted.items():
        calls = counted(count, "call")
        lines.append(f"Counted as free: {calls} to {server}/{tool} (no price, and not read-only)")
    return lines


def warning_line(event: Fields) -> str:
    return f"{event['event']}: {describe_event(event)}"


def continue_command(receipt: Receipt, home: Path) -> str | None:
    """Return the command that goes on with a run, with `--home` if this shell needs it."""
    return next_command(receipt, None if find_home(None) == home else home)


def short_path(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
