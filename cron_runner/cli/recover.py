"""The `recover` command."""

import os

import click

from cron_runner.cli import common
from cron_runner.cli.listeners import json_line, text_line, wants_console
from cron_runner.cli.output import warn


@click.command()
@common.log_format_option
@common.home_option
def recover(log_format: str | None) -> None:
    """Rebuild the store from the log, and write the ending of any run that was killed."""
    exit_code = os.environ.get("EXIT_CODE")  # set by systemd, which calls this after each run
    if exit_code == "exited" and os.environ.get("EXIT_STATUS") != "1":
        return
    from cron_runner.entry import notifier_for, open_state
    from cron_runner.run.recovery import finish_killed_runs, repair_store

    with common.open_home() as home:
        home.require_jobs_folder()
        with open_state(home) as state, notifier_for(state) as notifier:
            finish_killed_runs(
                state, text_line if wants_console(log_format) else json_line, notifier
            )
            if aside := repair_store(state, thoroughly=not exit_code):
                warn(f"the store was damaged, and is rebuilt. The old one is {aside}")


COMMANDS = [recover]
