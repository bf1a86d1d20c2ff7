"""The `systemd` commands."""

import os
from pathlib import Path

import click

from cron_runner.cli import common
from cron_runner.cli.home import home_path, open_home
from cron_runner.cli.output import warn
from cron_runner.config.errors import ConfigError, sorted_problems
from cron_runner.systemd.installer import Installer, start_schedules
from cron_runner.systemd.site import UnitPlan, credentials_folder, plan_units

_user_option = click.option("--user", "is_user", is_flag=True, help="User units, not system ones.")
_daemon_option = click.option(
    "--daemon", "as_daemon", is_flag=True, help="One unit for `serve`, in place of timers."
)


@click.group()
def systemd() -> None:
    """Run jobs from systemd timers."""


@systemd.command()
@common.folder_argument
@_user_option
@_daemon_option
@common.home_option
def generate(folder: Path, is_user: bool, as_daemon: bool) -> None:
    """Write a timer and a service for each scheduled job into DIR."""
    plan = _plan_units(is_user, as_daemon)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in plan.units.items():
        (folder / name).write_text(text)
        click.echo(folder / name)
    for name in sorted(plan.credentials):
        if not os.path.exists(path := plan.site.credentials / name):
            warn(f"the units load {name} from {path}; put its value there")
    if (names := plan.site.private_environment) and not plan.site.environment_file.exists():
        warn(f"the units load {', '.join(names)} from {plan.site.environment_file}; put them there")
    if plan.errors:
        raise ConfigError(*plan.errors)


@systemd.command()
@_user_option
@_daemon_option
@common.home_option
def install(is_user: bool, as_daemon: bool) -> None:
    """Install and start the timers. Run it again after changing a schedule."""
    plan = _plan_units(is_user, as_daemon)
    changes, left_out = Installer(plan.home.path, is_user).install(plan)
    click.echo("\n".join(changes) or "The units are up to date.")
    if left_out:
        names = ", ".join(dict.fromkeys(setting.partition("=")[0] for setting in left_out))
        hint = "; system units can have them" if is_user else ""
        warn(f"this host cannot give these, so the units go without them{hint}: {names}")
    start_schedules(plan.home)
    if plan.errors:
        raise ConfigError(*plan.errors)
    if is_user:
        click.echo("User timers stop at logout, unless you run `loginctl enable-linger`.")


@systemd.command()
@_user_option
@common.home_option
def uninstall(is_user: bool) -> None:
    """Stop and remove this home's units. The state and saved credentials stay."""
    removed = Installer(home_path(), is_user).uninstall()
    click.echo("\n".join(removed) or "This home has no units.")


def _plan_units(is_user: bool, as_daemon: bool) -> UnitPlan:
    """Plan the units, and print the warnings. A broken job file stops no other job's units."""
    if os.access(saved := credentials_folder(home_path(), is_user), os.R_OK):
        os.environ.setdefault("CREDENTIALS_DIRECTORY", str(saved))  # as the units will see them
    plan = plan_units(open_home(), is_user=is_user, as_daemon=as_daemon)
    for problem in sorted_problems(plan.warnings):
        warn(f"runs will fail until this is fixed: {problem}")
    if not plan.units:
        warn("no enabled job has a `schedule`")
    return plan
