"""Commands that only read: `list`, `next`, `runs`, `show` and `budgets`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cron_runner.cli import common
from cron_runner.cli.output import bar, local_time, print_json, print_table
from cron_runner.config.errors import ConfigError
from cron_runner.redaction import printable
from cron_runner.schedule.durations import format_duration
from cron_runner.spend.amounts import USD, ZERO

if TYPE_CHECKING:
    from cron_runner.audit.receipt import Receipt
    from cron_runner.config.schema.jobs import Job
    from cron_runner.log.events import Fields
    from cron_runner.spend.budgets import Budget
    from cron_runner.state.directory import StateDir
    from cron_runner.store.database import Store


@click.command("list")
@common.json_option
@common.home_option
def list_jobs(as_json: bool) -> None:
    """Show each job: its schedule, next run, last status and spend."""
    from cron_runner.entry import open_state

    with common.open_home() as home:
        jobs = home.jobs()
        with open_state(home) as state:
            state.replay.catch_up()
            rows = [_job_row(state.store, job) for job in jobs]
    if as_json:
        return print_json(rows)
    cells = [
        [
            row["job"],
            row["schedule"],
            local_time(row["next"], job.zone) or row["state"],
            row["last_status"],
            row["last_spend"],
        ]
        for job, row in zip(jobs, rows, strict=True)
    ]
    print_table(["Job", "Schedule", "Next run", "Last run", "Spent"], cells)


def _job_row(store: "Store", job: "Job") -> dict[str, Any]:
    from cron_runner.store import pauses, runs

    written, last = job.written_schedule, runs.latest(store, job.name)
    upcoming = next(job.schedule.after(datetime.now(UTC)), None) if job.schedule else None
    paused = pauses.why_paused(store, job.name)
    obstacles = {"error": job.problems, "paused": paused, "disabled": not job.entry.enabled}
    obstacles |= {"by hand": not written, "past": not upcoming}
    state = next((word for word, holds in obstacles.items() if holds), "scheduled")
    return {
        "job": job.name,
        "state": state,
        "paused": paused,
        "schedule": written.describe() if written else None,
        "next": upcoming.astimezone(job.zone) if upcoming and state == "scheduled" else None,
        "last_run": last and last.run_id,
        "last_started": last and last.started,
        "last_status": last and last.status,
        "last_spend": last and last.spend,
    }


@click.command("next")
@click.argument("name", metavar="JOB", shell_complete=common.complete_job)
@click.option("--from", "start", metavar="TIME", help="ISO 8601. Default: now.")
@click.option("--count", type=click.IntRange(1, 100_000), default=5, show_default=True)
@common.json_option
@common.home_option
def next_times(name: str, start: str | None, count: int, as_json: bool) -> None:
    """Show the job's next fire times."""
    from cron_runner.schedule.times import parse_time

    with common.open_home(name) as home:
        job = home.job(name)
        if faults := [each for each in [*home.problems, *job.problems] if not each.is_absence]:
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


@click.command()
@common.json_option
@common.home_option
def budgets(as_json: bool) -> None:
    """Show each budget: how much is used, what is left, and when it resets."""
    from cron_runner.entry import open_state

    with common.open_home() as home:
        home.require_jobs_folder()
        with open_state(home) as state:
            _print_budgets(state, _all_budgets(state), as_json)


def _all_budgets(state: "StateDir") -> list["Budget"]:
    from cron_runner.config.check import all_budgets

    found = list(all_budgets(state.home))
    state.replay.catch_up()
    return state.in_budget_zone(found)


def _print_budgets(state: "StateDir", found: Sequence["Budget"], as_json: bool = False) -> None:
    from cron_runner.config.known_terms import KnownTerms
    from cron_runner.store.charges import Charges

    charges, now = Charges(state.store, KnownTerms(state.home).usd_rate), datetime.now(UTC)
    standings = [charges.standing(budget, now) for budget in found]
    rows: list[dict[str, Any]] = [
        {"job": each.budget.job, "server": each.budget.server, "per": each.budget.per}
        | {"unit": each.budget.unit, "limit": each.limit, "granted": each.granted}
        | {"used": each.spent, "adjusted": each.adjusted}
        | {"left": max(each.left, ZERO), "resets_at": each.resets_at}
        for each in standings
    ]
    if as_json:
        return print_json(rows)
    if not rows:
        return click.echo("There are no budgets. Add `budgets` to config.yaml or to a job.")
    cells = [
        [
            each.budget.describe(),
            each.granted or None,
            row["used"],
            each.adjusted or None,
            row["left"],
            bar(each.spent, each.limit),
            local_time(each.resets_at, each.budget.zone) or "each run",
        ]
        for each, row in zip(standings, rows, strict=True)
    ]
    figures = ["Granted", "Used", "Adjusted by", "Left"]
    print_table(["Budget", *figures, "", "Resets"], cells, numbers=figures)


COMMANDS = [list_jobs, next_times, runs, show, budgets]
