"""Commands that only read: `list`, `next`, `runs`, `show` and `budgets`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice

import click

from cron_runner import status
from cron_runner.audit.listings import as_adjustment
from cron_runner.cli import common, receipts
from cron_runner.cli.audit_tables import print_adjustments, utc_minute
from cron_runner.cli.home import complete_job, existing_state, open_home, open_state
from cron_runner.cli.output import bar, local_time, print_json, print_table
from cron_runner.config.errors import ConfigError
from cron_runner.log.events import Fields
from cron_runner.redaction import printable
from cron_runner.schedule.durations import format_duration
from cron_runner.schedule.times import parse_time
from cron_runner.spend.amounts import USD, ZERO
from cron_runner.spend.budgets import BudgetStatus
from cron_runner.state.directory import StateDir


@click.command("list")
@common.json_option
@common.home_option
def list_jobs(as_json: bool) -> None:
    """Show each job: its schedule, next run, last status and spend."""
    home = open_home()
    jobs = home.jobs()
    with open_state(home) as state:
        rows = status.job_rows(state, jobs)
    if as_json:
        return print_json([status.job_json(row) for row in rows])
    cells = [
        [
            row.job.name,
            row.schedule,
            local_time(row.next_run, row.job.zone) or row.state,
            row.last_run and row.last_run.status,
            row.last_run and row.last_run.spend,
            f"{row.notices_waiting} waiting" if row.notices_waiting else "",
            row.job.entry.description[:60],
        ]
        for row in rows
    ]
    print_table(
        ["Job", "Schedule", "Next run", "Last run", "Spent", "Notices", "Description"], cells
    )


@click.command("next")
@click.argument("name", metavar="JOB", shell_complete=complete_job)
@click.option("--from", "start", metavar="TIME", help="ISO 8601. Default: now.")
@click.option("--count", type=click.IntRange(1, 100_000), default=5, show_default=True)
@common.json_option
@common.home_option
def next_times(name: str, start: str | None, count: int, as_json: bool) -> None:
    """Show the job's next fire times."""
    home = open_home(name)
    job = home.job(name)
    if faults := [each for each in [*home.problems, *job.problems] if not each.is_missing]:
        raise ConfigError(*faults)
    if not job.written_schedule:
        raise job.node.error("has no `schedule`; add one")
    try:
        moment = parse_time(start, job.zone) if start else datetime.now(UTC)
        found = islice(job.written_schedule.after(moment), count)
        times = [each.astimezone(job.zone).isoformat() for each in found]
    except (ValueError, OverflowError) as error:
        raise click.BadParameter(f"{start!r}: {error}", param_hint="--from") from None
    if as_json:
        return print_json(times)
    click.echo("".join(f"{time}\n" for time in times), nl=False)


@click.command()
@click.option(
    "--job",
    "jobs",
    metavar="NAME",
    multiple=True,
    shell_complete=complete_job,
    help="Only this job.",
)
@click.option("--limit", "-n", type=click.IntRange(1), default=20, show_default=True)
@common.json_option
@common.home_option
def runs(jobs: Sequence[str], limit: int, as_json: bool) -> None:
    """Show the latest runs, newest first."""
    found = status.recent_runs(existing_state(), jobs, limit)
    if as_json:
        return print_json([status.run_json(receipt) for receipt in found])
    if not found:
        return click.echo("No runs yet.")
    cells = [
        [
            receipt.run_id[:8],
            local_time(receipt.start.get("timestamp")),
            receipt.job,
            receipt.shown_status,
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
    cells = [
        [
            line.item,
            line.name,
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
        columns = ["Item", "Call", "Price", "Total", "Unit", "Price in USD", "Outcome", "Priced as"]
        print_table(columns, cells, numbers=["Price", "Total", "Price in USD"])
    sections = {
        "Spend": receipts.spend_lines(receipt) + receipts.total_lines(receipt),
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


@click.command()
@common.json_option
@common.home_option
def budgets(as_json: bool) -> None:
    """Show each budget: how much is used, what is left, and when it resets."""
    with open_state() as state:
        rows = status.budget_rows(state, status.budgets(state))
    if as_json:
        return print_json([status.budget_json(row) for row in rows])
    if not rows:
        return click.echo("There are no budgets. Add `budgets` to config.yaml or to a job.")
    print_budgets(rows)


def print_budgets(rows: Sequence[BudgetStatus]) -> None:
    cells = [
        [
            row.budget.describe(),
            row.granted or None,
            row.spent,
            row.adjusted or None,
            max(row.left, ZERO),
            bar(row.spent, row.limit),
            local_time(row.resets_at, row.budget.zone) or f"each {row.budget.per}",
        ]
        for row in rows
    ]
    figures = ["Granted", "Used", "Adjusted by", "Left"]
    print_table(["Budget", *figures, "", "Resets"], cells, numbers=figures)
