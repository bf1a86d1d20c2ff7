"""Commands about jobs as they stand: `list`, `next`, `pause`, `unpause`."""

from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from cron_runner.cli import common
from cron_runner.cli.output import local_time, print_json, print_table
from cron_runner.config.errors import ConfigError

if TYPE_CHECKING:
    from cron_runner.config.home import Home
    from cron_runner.config.schema.jobs import Job
    from cron_runner.store.database import Store

_job_or_all = click.argument(
    "name", metavar="[JOB]", required=False, shell_complete=common.complete_job
)
_all_option = click.option("--all", "every_job", is_flag=True, help="Every job.")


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


@click.command()
@_job_or_all
@_all_option
@common.home_option
def pause(name: str | None, every_job: bool) -> None:
    """Stop a job from running. A live run ends before its next paid call."""
    from cron_runner.entry import open_state
    from cron_runner.state.adjustments import editing

    with common.open_home(name) as home:
        target = _target(home, name, every_job)
        with open_state(home) as state, editing(state, target) as log:
            log.info("job_paused", reason="by `cron-runner pause`")
    click.echo(f"Paused {target or 'every job'}.")


@click.command()
@_job_or_all
@_all_option
@common.home_option
def unpause(name: str | None, every_job: bool) -> None:
    """Let a paused job run again. The slots that it sat out are not caught up."""
    from cron_runner.entry import open_state
    from cron_runner.state.adjustments import editing
    from cron_runner.store import pauses

    with common.open_home(name) as home:
        target = _target(home, name, every_job)
        with open_state(home) as state:
            with editing(state, target) as log:
                log.info("job_unpaused")
            if pauses.why_paused(state.store, target):
                raise common.Failure("every job is paused; lift that with `unpause --all`", 1)
    click.echo(f"Unpaused {target or 'every job'}.")


def _target(home: "Home", name: str | None, every_job: bool) -> str:
    from cron_runner.store.pauses import EVERY_JOB

    if bool(name) == every_job:
        raise click.UsageError("Give either a JOB or --all.")
    if not name:
        home.require_jobs_folder()  # pausing the wrong home must not look like success
    return home.job(name).name if name else EVERY_JOB


COMMANDS = [list_jobs, next_times, pause, unpause]
