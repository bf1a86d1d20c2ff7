"""Opens the home and the state that the command line names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from cron_runner import entry
from cron_runner.config.home import Home, find_home, job_name
from cron_runner.config.salvage import LastGood, unattended_home
from cron_runner.state.directory import StateDir


def home_path(job: str | None = None) -> Path:
    return find_home(click.get_current_context().meta.get("home"), job)


def open_home(
    job: str | None = None, *, require_jobs: bool = False, is_unattended: bool = False
) -> Home:
    """Read the home's config. From here on, its secrets are masked in the command's errors."""
    path = home_path(job)
    home = unattended_home(path, LastGood()) if is_unattended else Home(path)
    click.get_current_context().meta["secrets"] = home.variables.secrets
    if require_jobs:
        home.require_jobs_folder()
    return home


@contextmanager
def open_state(home: Home | None = None) -> Iterator[StateDir]:
    """Open the state for writing, and bring its store up to the log."""
    with entry.open_state(home or open_home(require_jobs=True)) as state:
        state.replay.catch_up()
        yield state


def existing_state() -> StateDir:
    """Locate the state for a command that only reads its logs. Nothing is created."""
    state = StateDir(open_home())
    if not state.path.exists():
        state.home.require_jobs_folder()  # an empty report from the wrong folder would mislead
    return state


def complete_job(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    with context:
        names = (job_name(path.name) for path in (home_path() / "jobs").glob("*"))
        return sorted(name for name in names if name and name.startswith(start))
