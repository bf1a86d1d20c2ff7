"""The `cron-runner` command."""

import pkgutil
from collections import UserDict
from typing import Any

import click
from click.shell_completion import get_completion_class

from cron_runner.cli import common

_COMMANDS = {
    "adjust": ("operate:adjust", "Correct what was spent."),
    "audit": ("audit:audit", "Total the spend in the logs."),
    "budgets": ("reports:budgets", "Show what each budget has used and left."),
    "check": ("setup:check", "Show config errors, and each job's worst case."),
    "completion": ("root:completion", "Print the shell's completion script."),
    "gate": ("gate:gate", "Offer a job's tools to an MCP client."),
    "grant": ("operate:grant", "Raise budgets until they reset."),
    "import": ("importing:import_jobs", "Write another scheduler's jobs as job files."),
    "init": ("setup:init", "Write a home with the demo jobs."),
    "items": ("items:items", "Show which of a job's items are done."),
    "list": ("reports:list_jobs", "Show each job's schedule, status and spend."),
    "login": ("login:login", "Log in to a server in a browser."),
    "logout": ("login:logout", "Forget a server's login."),
    "metrics": ("metrics:metrics", "Print metrics for Prometheus."),
    "next": ("reports:next_times", "Show a job's next fire times."),
    "pause": ("operate:pause", "Stop a job from running."),
    "plugins": ("setup:plugins", "Check a portable package."),
    "prices": ("prices:prices", "Print `tool_costs` to fill in."),
    "recover": ("recover:recover", "Rebuild the store, and finish killed runs."),
    "runs": ("reports:runs", "Show the latest runs."),
    "schema": ("setup:schema", "Print the JSON Schema of a job or the config."),
    "serve": ("serve:serve", "Run jobs on their schedules, without systemd."),
    "show": ("show:show", "Show one run as a receipt."),
    "systemd": ("systemd:systemd", "Run jobs from systemd timers."),
    "unpause": ("operate:unpause", "Let a paused job run again."),
}
"""Where each command is, and its line in `--help`, which would take a second to import them all."""


class _LazyCommands(UserDict[str, Any]):
    """Imports a command's module when click looks the command up."""

    def __getitem__(self, name: str) -> Any:
        place, _ = self.data[name]
        return pkgutil.resolve_name(f"cron_runner.cli.{place}")


class _Group(common.Command, click.Group):
    """Reports the errors of all its subcommands."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_Group, commands=_LazyCommands(_COMMANDS), context_settings=common.CONTEXT)
@common.home_option
@common.version_option
def command() -> None:
    """Schedule, check and audit agent jobs that spend money. `run-job JOB` runs one now."""


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the completion script for both commands: eval "$(cron-runner completion bash)"."""
    completer = get_completion_class(shell)
    assert completer
    for name in "cron-runner", "run-job":
        variable = f"_{name.upper().replace('-', '_')}_COMPLETE"
        click.echo(completer(click.Command(name), {}, name, variable).source())
