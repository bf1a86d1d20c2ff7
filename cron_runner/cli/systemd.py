"""The `systemd` commands."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cron_runner.cli import common
from cron_runner.cli.output import warn
from cron_runner.config.errors import ConfigError, in_order

if TYPE_CHECKING:
    from cron_runner.config.home import Home
    from cron_runner.systemd.site import Wanted
    from cron_runner.systemd.units import Site


_user_option = click.option("--user", "is_user", is_flag=True, help="User units, not system ones.")
_daemon_option = click.option(
    "--daemon", "as_daemon", is_flag=True, help="One unit for `serve`, in place of timers."
)


@click.group()
def systemd() -> None:
    """Run jobs from systemd timers."""


@systemd.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@_user_option
@_daemon_option
@common.home_option
def generate(folder: Path, is_user: bool, as_daemon: bool) -> None:
    """Write a timer and a service for each scheduled job into DIR."""
    with _units(is_user, as_daemon) as (_, site, wanted):
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in wanted.units.items():
            (folder / name).write_text(text)
            click.echo(folder / name)
        for name in sorted(wanted.credentials):
            if not os.path.exists(site.credentials / name):
                warn(f"the units load {name} from {site.credentials / name}; put its value there")


@systemd.command()
@_user_option
@_daemon_option
@common.home_option
def install(is_user: bool, as_daemon: bool) -> None:
    """Install and start the timers. Run it again after changing a schedule."""
    from cron_runner.systemd.installer import Installer, start_clocks

    with _units(is_user, as_daemon) as (home, site, wanted):
        click.echo(
            "\n".join(Installer(home.path, is_user).install(site, wanted, home))
            or "The units are up to date."
        )
        start_clocks(home)
    if is_user:
        click.echo("User timers stop at logout, unless you run `loginctl enable-linger`.")


@systemd.command()
@_user_option
@common.home_option
def uninstall(is_user: bool) -> None:
    """Stop and remove this home's units. The state and saved credentials stay."""
    from cron_runner.systemd.installer import Installer

    with common.clear_errors():
        removed = Installer(common.home_path(), is_user).uninstall()
    click.echo("\n".join(removed) or "This home has no units.")


@contextmanager
def _units(is_user: bool, as_daemon: bool) -> Iterator[tuple["Home", "Site", "Wanted"]]:
    """A broken job file stops no other job's units, but does set the exit code."""
    from cron_runner.systemd.site import credentials_folder, find_site, wanted_units

    if os.access(saved := credentials_folder(common.home_path(), is_user), os.R_OK):
        os.environ.setdefault("CREDENTIALS_DIRECTORY", str(saved))  # as the units will see them
    with common.open_home() as home:
        site = find_site(home, is_user)
        wanted = wanted_units(home, site, as_daemon=as_daemon)
        for problem in in_order(wanted.warnings):
            warn(f"runs will fail until this is mended: {problem}")
        if not wanted.units:
            warn("no enabled job has a `schedule`")
        yield home, site, wanted
        if wanted.errors:
            raise ConfigError(*wanted.errors)


COMMANDS = [systemd]
