"""The `cron-runner` command."""

import click

from cron_runner.cli import audit, common, operate, recover, reports, serve, setup, systemd


@click.group(context_settings=common.CONTEXT)
@common.home_option
@common.version_option
def command() -> None:
    """Schedule, check and audit agent jobs that spend money. `run-job JOB` runs one now."""


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the completion script for both commands: eval "$(cron-runner completion bash)"."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    for name in "cron-runner", "run-job":
        variable = f"_{name.upper().replace('-', '_')}_COMPLETE"
        click.echo(completer(click.Command(name), {}, name, variable).source())


command.add_command(completion)
for module in audit, operate, recover, reports, serve, setup, systemd:
    for each in module.COMMANDS:
        command.add_command(each)
