"""The `serve` command."""

import re
import socket

import click

from cron_runner.cli import common
from cron_runner.cli.home import open_home
from cron_runner.cli.listeners import line_listener
from cron_runner.daemon.daemon import Daemon
from cron_runner.schedule.durations import parse_duration


def _listen(address: str) -> socket.socket:
    found = re.fullmatch(r"(?:(?:\[(?P<v6>.+)\]|(?P<host>[^:]+)):)?(?P<port>[0-9]{1,5})", address)
    if not found or int(found["port"]) > 65535:
        message = f"write PORT for loopback, or HOST:PORT, such as 0.0.0.0:9464, not {address!r}"
        raise click.BadParameter(message, param_hint="--listen")
    host = found["v6"] or found["host"] or "127.0.0.1"
    family = socket.AF_INET6 if found["v6"] else socket.AF_INET
    try:
        return socket.create_server((host, int(found["port"])), family=family)
    except OSError as error:
        raise common.Failure(f"cannot listen on {address}: {error.strerror}", 1) from None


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
@click.option(
    "--listen",
    metavar="ADDRESS",
    help="Serve /metrics and /healthz on HOST:PORT. A bare PORT is on loopback.",
)
@common.log_format_option
@common.home_option
def serve(max_runs: int, drain: float, listen: str | None, log_format: str | None) -> None:
    """Run jobs on their schedules, where there is no systemd."""
    daemon = Daemon(open_home(require_jobs=True), max_runs, line_listener(log_format))
    daemon.serve(drain, _listen(listen) if listen else None)
