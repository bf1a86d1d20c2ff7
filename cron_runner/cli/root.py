"""The `cron-runner` command."""

import pkgutil
from collections import UserDict
from typing import Any

import click
from click.shell_completion import get_completion_class

from cron_runner.cli import common

_COMMANDS = {
    "adjust": "operate:adjust",
    "audit": "audit:audit",
    "budgets": "reports:budgets",
    "check": "setup:check",
    "completion": "root:completion",
    "gate": "gate:gate",
    "grant": "operate:grant",
    "import": "importing:import_jobs",
    "init": "setup:init",
    "items": "items:items",
    "list": "reports:list_jobs",
    "login": "login:login",
    "logout": "login:logout",
    "metrics": "metrics:metrics",
    "next": "reports:next_times",
    "pause": "operate:pause",
    "plugins": "setup:plugins",
    "prices": "prices:prices",
    "recover": "recover:recover",
    "runs": "reports:runs",
    "schema": "setup:schema",
    "serve": "serve:serve",
    "show": "show:show",
    "systemd": "systemd:systemd",
    "unpause": "operate:unpause",
}


class _LazyCommands(UserDict[str, Any]):
    """Imports a command's module when click looks the command up."""

    def __getitem__(self, name: str) -> Any:
        return pkgutil.resolve_name(f"cron_runner.cli.{self.data[name]}")


class _Group(common.Command, click.Group):
    """Reports the errors of all its subcommands."""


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
