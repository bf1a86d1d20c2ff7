"""The `gate` command."""

import sys
from decimal import Decimal

import click

from cron_runner import entry
from cron_runner.cli import common
from cron_runner.cli.home import complete_job, open_home
from cron_runner.cli.listeners import line_listener
from cron_runner.cli.run_job import spend_limit_option
from cron_runner.config.schema.jobs import Overrides
from cron_runner.endpoints.mcp_stdio import StdioClient
from cron_runner.run.claim import RunRequest


@click.command()
@click.argument("name", metavar="JOB", shell_complete=complete_job)
@click.option("--ask", is_flag=True, help="Ask the client's user where a limit or trust refuses.")
@spend_limit_option
@common.log_format_option
@common.home_option
def gate(name: str, ask: bool, limits: dict[str, Decimal], log_format: str | None) -> None:
    """Offer the job's servers, under its limits, as one stdio MCP server.

    Each connection is a run with a fresh ledger. The log goes to stderr.
    """
    home = open_home(name)
    job, client = home.job(name).as_gate(), StdioClient(sys.stdin.buffer, sys.stdout.buffer)
    request = RunRequest(
        line_listener(log_format),
        "gate",
        Overrides(spend_limits=limits),
        approver=client if ask else None,
        client=client,
    )
    with entry.open_state(home) as state:
        sys.exit(entry.run_job(state, job, request).exit_code)
