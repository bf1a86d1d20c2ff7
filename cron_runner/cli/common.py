"""What the commands share: their options, their home, and how they fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cron_runner.config.errors import ConfigError
from cron_runner.redaction import printable
from cron_runner.store.engine import StoreError

if TYPE_CHECKING:
    from cron_runner.config.home import Home

CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def _remember_home(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    """The option may stand before or after the subcommand."""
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
version_option = click.version_option(package_name="cron-runner")


class Failure(click.ClickException):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


@contextmanager
def clear_errors(home: "Home | None" = None) -> Iterator[None]:
    """Our own errors become a message and an exit code, with no traceback."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (ConfigError, StoreError, OSError) as error:
        message = home.variables.secrets.scrub(str(error)) if home else str(error)
        raise Failure(message, 2 if isinstance(error, ConfigError) else 1) from None


def home_path(job: str | None = None) -> Path:
    from cron_runner.config.home import find_home

    return find_home(click.get_current_context().meta.get("home"), job)


@contextmanager
def open_home(job: str | None = None) -> Iterator["Home"]:
    from cron_runner.config.home import Home

    with clear_errors():
        home = Home(home_path(job))
    with clear_errors(home):
        yield home


def log_folder() -> Path:
    with open_home() as home:
        if not home.state_dir.exists():
            home.require_jobs_folder()  # an empty report from the wrong folder would mislead
        return home.state_dir / "audit"


def home_to_name(home: "Home") -> Path | None:
    """The home, if a command typed in this shell would not find it by itself."""
    from cron_runner.config.home import find_home

    return None if find_home(None) == home.path else home.path


def complete_job(context: click.Context, _: Any, start: str) -> list[str]:
    with context:
        files = (home_path() / "jobs").glob("*.y*ml")
        return sorted(path.stem for path in files if path.stem.startswith(start))
