"""The `recover` command."""

import os

import click

from cron_runner.cli import common
from cron_runner.cli.listeners import line_listener
from cron_runner.cli.output import warn


@click.command()
@common.log_format_option
@common.home_option
def recover(log_format: str | None) -> None:
    """Rebuild the store from the log, and finish any run that was killed."""
    exit_code = os.environ.get("EXIT_CODE")  # set by systemd, which calls this after each run
    if exit_code == "exited" and os.environ.get("EXIT_STATUS") != "1":
        return
    # Imported late, so that the usual case above takes a fifth of the time.
    from cron_runner.cli.home import open_home
    from cron_runner.entry import notifier_for, open_state
    from cron_runner.run.recovery import finish_killed_runs, repair_store

    with open_state(open_home(require_jobs=True)) as state, notifier_for(state) as notifier:
        finish_killed_runs(state, line_listener(log_format), notifier)
        if aside := repair_store(state, thoroughly=not exit_code):
            warn(f"the store was damaged, and is rebuilt. The old one is {aside}")
