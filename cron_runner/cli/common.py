"""What the commands share: their options, and how they fail."""

from pathlib import Path
from typing import Any

import click

from cron_runner.config.errors import ConfigError
from cron_runner.redaction import printable
from cron_runner.result import CONFIG_EXIT_CODE, StopRun
from cron_runner.store.engine import StoreError

CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def _remember_home(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    """Save `--home`, which may stand before or after the subcommand."""
    if path:
        context.meta["home"] = path


home_option = click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    callback=_remember_home,
    expose_value=False,
    help="The folder with jobs/ and config.yaml. Default: CRON_RUNNER_HOME, the current folder "
    "if it has jobs/, or ~/.cron-runner.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
log_format_option = click.option(
    "--log-format",
    type=click.Choice(["json", "console"]),
    help="For stderr. Default: console on a terminal, else json.",
)
folder_argument = click.argument(
    "folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path)
)
version_option = click.version_option(package_name="cron-runner")


class Failure(click.ClickException):
    """Ends the command with a message and an exit code."""

    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


class Command(click.Command):
    """Reports our own errors as a `Failure`, with secrets masked and no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ConfigError, StopRun, StoreError, OSError) as error:
            secrets = ctx.meta.get("secrets")
            message = secrets.scrub(str(error)) if secrets else str(error)
            raise Failure(message, _exit_code(error)) from None


def _exit_code(error: Exception) -> int:
    if isinstance(error, StopRun):
        return error.result.exit_code
    return CONFIG_EXIT_CODE if isinstance(error, ConfigError) else 1
