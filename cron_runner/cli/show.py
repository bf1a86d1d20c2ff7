"""The `show` command."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

import click

from cron_runner import status
from cron_runner.audit.listings import as_adjustment
from cron_runner.audit.receipt import Line, Receipt
from cron_runner.cli import common, receipts
from cron_runner.cli.audit_tables import print_adjustments, utc_minute
from cron_runner.cli.home import open_home
from cron_runner.cli.output import local_time, print_json, print_table
from cron_runner.log.events import Fields
from cron_runner.redaction import printable
from cron_runner.schedule.durations import format_duration
from cron_runner.spend.amounts import USD, counted, rounded
from cron_runner.state.directory import StateDir

_NUMBERS = ("Price", "Total", "Price in USD", "Tokens in", "Cached", "Tokens out", "Result size")


@click.command()
@click.argument("prefix", metavar="RUN_ID")
@common.json_option
@common.home_option
def show(prefix: str, as_json: bool) -> None:
    """Show one run as a receipt, or an adjustment or a grant. The start of its id will do."""
    state = StateDir(open_home())
    try:
        run = status.find_run(state, prefix)
    except status.UnknownRun as error:
        raise common.Failure(f"{error}; see `cron-runner runs`", 2) from None
    if not run.receipt.is_run:
        return _show_command(run.events, as_json)
    command = (
        receipts.continue_command(run.receipt, state.home.path) if run.folder.exists() else None
    )
    if as_json:
        return print_json(status.details_json(run) | {"continue": command})
    _print_run(run, command)


def _show_command(events: Sequence[Fields], as_json: bool) -> None:
    """Show what a command such as `adjust` or `pause` logged outside any run."""
    if as_json:
        return print_json({"run_id": events[0]["run_id"], "events": events})
    for event in events:
        if row := as_adjustment(event):
            print_adjustments([row])
        else:
            when = utc_minute(event["timestamp"])
            click.echo(printable(f"{when}  {event['job']}\n  {receipts.warning_line(event)}"))


def _print_run(run: status.RunDetails, command: str | None) -> None:
    receipt, start = run.receipt, run.receipt.start
    facts = {"Started": local_time(start.get("timestamp")), "Trigger": start.get("trigger")}
    facts |= {key.title(): start.get(key) for key in ("agent", "model", "continues")}
    known = ". ".join(f"{name}: {fact}" for name, fact in facts.items() if fact)
    click.echo(printable(f"{receipts.headline(receipt)}\n{known}.\n"))
    if rows := [_cells(line) for line in receipt.calls]:
        print_table(list(rows[0]), [list(row.values()) for row in rows], _NUMBERS)
    sections = {
        "Spend": receipts.spend_lines(receipt) + receipts.total_lines(receipt),
        "Beside the job's usual": list(_comparison(receipt, run.usual)) if run.usual else [],
        "Items": [receipts.item_line(each) for each in receipt.items if each["state"] != "done"],
        "Refused": receipt.refusals,
        "Warnings": [receipts.warning_line(event) for event in receipt.warnings],
        "Error": (receipt.end.get("error") or "").splitlines(),
        "Answer": (run.answer or "").splitlines(),
        "Files": [receipts.short_path(path) for path in run.files],
        "To go on": [command] if command else [],
    }
    for title, lines in sections.items():
        if lines:
            click.echo(printable("\n  ".join([f"\n{title}", *lines])))


def _cells(line: Line) -> dict[str, object]:
    return {
        "Item": line.item,
        "Call": line.name,
        "Price": line.cost,
        "Total": line.total,
        "Unit": line.unit,
        "Price in USD": None if line.unit == USD else line.usd,
        "Outcome": line.verdict,
        "Tokens in": line.input_tokens,
        "Cached": line.cache_read_tokens or None,
        "Tokens out": line.output_tokens,
        "Result size": line.result_size,
        "Priced as": line.pricing,
    }


def _comparison(receipt: Receipt, usual: status.Usual) -> Iterator[str]:
    for server, account in receipt.ledger.items():
        if account.spent or usual.spend[server]:
            figures = (
                f"{rounded(account.spent)} {account.unit}, usually {rounded(usual.spend[server])}"
            )
            yield f"{server}: {figures}{_ratio(account.spent, usual.spend[server])}"
    took = [format_duration(round(each.duration_ms / 1000, 1)) for each in (receipt, usual)]
    yield f"Took {took[0]}, usually {took[1]}"
    yield f"Usual is the median of {counted(usual.runs, 'recent good run')}"


def _ratio(spent: Decimal, usual: Decimal) -> str:
    return f" ({spent / usual:.1f}×)" if usual and spent != usual else ""
