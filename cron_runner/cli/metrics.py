"""The `metrics` command."""

import click

from cron_runner.cli import common
from cron_runner.cli.home import open_state
from cron_runner.metrics import metrics_text


@click.command()
@common.home_option
def metrics() -> None:
    """Print spend, budgets, refusals and each job's times, as Prometheus text."""
    with open_state() as state:
        click.echo(metrics_text(state), nl=False)
