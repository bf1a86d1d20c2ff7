"""A run for a person to read: line by line as it happens, and as a receipt."""

import os
import shlex
from pathlib import Path

from cron_runner.audit.receipt import Line, Receipt
from cron_runner.cli.listeners import describe_event
from cron_runner.cli.output import bar
from cron_runner.config.home import find_home
from cron_runner.log.events import Fields
from cron_runner.schedule.durations import format_duration
from cron_runner.spend.amounts import ZERO, against, plain, rounded
from cron_runner.spend.terms import MODEL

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


def total_lines(receipt: Receipt) -> list[str]:
    """Give the total, and the calls that it cannot account for."""
    lines = [f"Total: {receipt.total.describe()}"]
    for (server, tool), count in receipt.unlisted.items():
        calls = "1 call" if count == 1 else f"{count:,} calls"
        lines.append(f"Counted as free: {calls} to {server}/{tool} (no price, and not read-only)")
    return lines


def warning_line(event: Fields) -> str:
    return f"{event['event']}: {describe_event(event)}"


def continue_command(receipt: Receipt, home: Path) -> str | None:
    """Build the command that continues a run, with the flags that get past its refusals."""
    has_begun = receipt.calls or "continues" in receipt.start
    if receipt.status in (None, "ok", "skipped") or not has_begun:
        return None
    if "agent" in receipt.start or receipt.start.get("trigger") == "gate":
        return None
    words = ["run-job", "--continue", receipt.run_id]
    if find_home(None) != home:  # this shell would not find it by itself
        words += ["--home", str(home)]
    over_limit = [line for line in receipt.calls if line.reason == "spend_limit"]
    for server, account in receipt.ledger.items():
        if costs := [line.cost for line in over_limit if line.server == server]:
            wanted = account.spent + sum(costs, ZERO)
            wanted = max(wanted, 2 * (account.limit or ZERO)) if server == MODEL else wanted
            words += ["--spend-limit", f"{server}={plain(wanted)}"]
        elif server in receipt.start.get("spend_limit_overrides", {}):
            words += ["--spend-limit", f"{server}={plain(account.limit or ZERO)}"]
    if any(line.reason == "untrusted" for line in receipt.calls):
        words.append("--ask")
    return shlex.join(words)


def short_path(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
