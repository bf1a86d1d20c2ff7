"""The `runs` and `show` commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cron_runner.cli import common
from cron_runner.cli.output import local_time, print_json, print_table
from cron_runner.redaction import printable
from cron_runner.schedule.durations import format_duration
from cron_runner.spend.amounts import USD

if TYPE_CHECKING:
    from cron_runner.audit.receipt import Receipt
    from cron_runner.log.events import Fields

UNFINISHED = "unfinished"
"""Under way, or killed and not yet noticed. The log cannot tell which."""


@click.command()
@click.option(
    "--job",
    "jobs",
    metavar="NAME",
    multiple=True,
    shell_complete=common.complete_job,
    help="Only this job.",
)
@click.option("--limit", "-n", type=click.IntRange(1), default=20, show_default=True)
@common.json_option
@common.home_option
def runs(jobs: Sequence[str], limit: int, as_json: bool) -> None:
    """Show the latest runs, newest first."""
    from cron_runner.audit.receipt import Receipt
    from cron_runner.log.search import latest_runs

    with common.clear_errors():
        found = [Receipt(events) for events in latest_runs(common.log_folder(), jobs, limit)]
    if as_json:
        return print_json([_summary(receipt) for receipt in found])
    if not found:
        return click.echo("No runs yet.")
    cells = [
        [
            receipt.run_id[:8],
            local_time(receipt.start.get("timestamp")),
            receipt.job,
            receipt.status or UNFINISHED,
            format_duration(round(receipt.duration_ms / 1000)),
            receipt.total.describe(),
        ]
        for receipt in found
    ]
    print_table(["Run", "Started", "Job", "Status", "Took", "Spent"], cells, numbers=["Took"])


@click.command()
@click.argument("prefix", metavar="RUN_ID")
@common.json_option
@common.home_option
def show(prefix: str, as_json: bool) -> None:
    """Show one run as a receipt, or an adjustment or a grant. The start of its id will do."""
    from cron_runner.audit.receipt import Receipt
    from cron_runner.cli.receipts import continue_command
    from cron_runner.log.search import events_of

    with common.open_home() as home:
        events = events_of(home.state_dir / "audit", prefix.lower()) if prefix else []
        ids = sorted({event["run_id"] for event in events})
        if len(ids) != 1:
            found = f"{len(ids)} runs, such as {' and '.join(ids[:2])}" if ids else "no run"
            raise common.Failure(f"'{prefix}' fits {found}; see `cron-runner runs`", 2)
        receipt, folder = Receipt(events), home.state_dir / "runs" / Path(ids[0]).name
        if not receipt.is_run:
            return _show_command(events, as_json)
        answer = folder / "answer.txt"
        details = {
            "calls": [vars(line) for line in receipt.calls],
            "unlisted": [
                {"server": server, "tool": tool, "calls": count}
                for (server, tool), count in receipt.unlisted.items()
            ],
            "warnings": receipt.warnings,
            "answer": answer.read_text("utf-8").strip() if answer.exists() else None,
            "files": [str(path) for path in sorted(folder.glob("files/*"))],
            "continue": continue_command(receipt, common.home_to_name(home))
            if folder.exists()
            else None,
        }
    if as_json:
        return print_json(_summary(receipt) | details)
    _print_receipt(receipt, details)


def _show_command(events: Sequence["Fields"], as_json: bool) -> None:
    """Show what a command such as `adjust` or `pause` logged outside any run."""
    from cron_runner.audit.listings import as_adjustment
    from cron_runner.cli.audit_tables import print_adjustments, utc_minute
    from cron_runner.cli.receipts import warning_line

    if as_json:
        return print_json({"run_id": events[0]["run_id"], "events": events})
    for event in events:
        if row := as_adjustment(event):
            print_adjustments([row])
        else:
            when = utc_minute(event["timestamp"])
            click.echo(printable(f"{when}  {event['job']}\n  {warning_line(event)}"))


def _summary(receipt: "Receipt") -> dict[str, Any]:
    start = receipt.start
    return {
        "run_id": receipt.run_id,
        "job": receipt.job,
        "started": start.get("timestamp"),
        **{key: start.get(key) for key in ("trigger", "model", "slot", "continues")},
        "status": receipt.status or UNFINISHED,
        "duration_ms": receipt.duration_ms,
        "spend": {
            server: {"spent": each.spent, "spend_limit": each.limit, "unit": each.unit}
            for server, each in receipt.ledger.items()
        },
        "usd": receipt.total.usd,
        "unconverted": receipt.total.unconverted_servers,
        "refusals": receipt.end.get("refusals"),
        "error": receipt.end.get("error"),
    }


def _print_receipt(receipt: "Receipt", details: dict[str, Any]) -> None:
    from cron_runner.cli import receipts

    start = receipt.start
    facts = {"Started": local_time(start.get("timestamp")), "Trigger": start.get("trigger")}
    facts |= {"Model": start.get("model"), "Continues": start.get("continues")}
    said = [f"{name}: {fact}" for name, fact in facts.items() if fact]
    click.echo(printable(f"{receipts.headline(receipt, UNFINISHED)}\n{'. '.join(said)}.\n"))
    cells = [
        [
            f"{line.server}/{line.tool}",
            line.cost,
            line.total,
            line.unit,
            None if line.unit == USD else line.usd,
            line.verdict,
            line.pricing,
        ]
        for line in receipt.calls
    ]
    if cells:
        columns = ["Call", "Price", "Total", "Unit", "Price in USD", "Outcome", "Priced as"]
        print_table(columns, cells, numbers=["Price", "Total", "Price in USD"])
    sections = {
        "Spend": receipts.spend_lines(receipt) + receipts.total_lines(receipt),
        "Refused": [line.message for line in receipt.calls if line.is_refused],
        "Warnings": [receipts.warning_line(event) for event in receipt.warnings],
        "Error": (receipt.end.get("error") or "").splitlines(),
        "Answer": (details["answer"] or "").splitlines(),
        "Files": [receipts.short_path(Path(path)) for path in details["files"]],
        "To go on": [details["continue"]] if details["continue"] else [],
    }
    for title, lines in sections.items():
        if lines:
            click.echo(printable("\n  ".join([f"\n{title}", *lines])))


COMMANDS = [runs, show]
