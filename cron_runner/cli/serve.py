"""The `serve` command."""

import click

from cron_runner.cli import common
from cron_runner.cli.home import open_home
from cron_runner.cli.listeners import line_listener
from cron_runner.daemon.daemon import Daemon
from cron_runner.schedule.durations import parse_duration


@click.command()
@click.option(
    "--max-runs",
    type=click.IntRange(1),
    default=8,
    show_default=True,
    help="Runs at once. The rest queue.",
)
@click.option(
    "--drain",
    type=parse_duration,
    default="5m",
    metavar="SPAN",
    show_default=True,
    help="How long runs may go on after SIGTERM. A second one ends them now.",
)
@common.log_format_option
@common.home_option
def serve(max_runs: int, drain: float, log_format: str | None) -> None:
    """Run jobs on their schedules, where there is no systemd."""
    Daemon(open_home(require_jobs=True), max_runs, line_listener(log_format)).serve(drain)
