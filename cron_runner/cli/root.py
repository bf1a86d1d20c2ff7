"""The `cron-runner` command."""

import click

from cron_runner.cli import audit, common, history, jobs, ledger, scheduling, setup


@click.group(context_settings=common.CONTEXT)
@common.home_option
@common.version_option
def command() -> None:
    """Schedule, check and audit agent jobs that spend money. `run-job JOB` runs one now."""


for module in audit, history, jobs, ledger, scheduling, setup:
    for each in module.COMMANDS:
        command.add_command(each)
