"""The `serve` command."""

import json
from datetime import UTC, datetime

import click

from cron_runner.cli import common
from cron_runner.cli.listeners import json_line, text_line, wants_console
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
    from cron_runner.daemon.daemon import Daemon
    from cron_runner.log.events import timestamp

    listener = text_line if wants_console(log_format) else json_line

    def say(event: str, message: str) -> None:
        level = "error" if event == "serve_error" else "info"
        news = {
            "event": event,
            "level": level,
            "timestamp": timestamp(datetime.now(UTC)),
            "message": message,
        }
        listener(news, f"{json.dumps(news)}\n".encode())

    with common.open_home() as home:
        home.require_jobs_folder()
        Daemon(home, max_runs, listener, say).serve(drain)


COMMANDS = [serve]
