"""Commands that only read: `list`, `next`, `runs` and `budgets`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice

import click

from cron_runner import status
from cron_runner.cli import common
from cron_runner.cli.home import complete_job, existing_state, open_home, open_state
from cron_runner.cli.output import bar, local_time, print_json, print_table
from cron_runner.config.errors import require_no_faults
from cron_runner.schedule.durations import format_duration
from cron_runner.schedule.times import parse_time
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.budgets import BudgetStatus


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
    require_no_faults([*home.problems, *job.problems])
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
