"""Brings the installed units in line with a home's jobs."""

import os
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.home import Home, settings_folder
from cron_runner.config.schema.jobs import Job
from cron_runner.entry import open_state
from cron_runner.store import slots
from cron_runner.systemd.probe import unsupported_settings, without_settings
from cron_runner.systemd.site import UnitPlan
from cron_runner.systemd.units import DAEMON_UNIT, Site, header, quoted, unit_name

_SYSTEMCTL_SECONDS = 420
_NOT_OURS = "belongs to another home, or was written by hand; remove it, or rename the job"


class Installer:
    def __init__(self, home: Path, is_user: bool) -> None:
        self._header = f"{header(home)}\n"
        self._is_user = is_user
        self._folder = settings_folder(is_user) / "systemd" / ("user" if is_user else "system")

    def installed(self) -> dict[str, str]:
        """Read this home's units, and leave out other homes' and hand-written ones."""
        files = (path for path in self._folder.glob("cron-runner*") if path.is_file())
        texts = {path.name: path.read_text() for path in sorted(files)}
        return {name: text for name, text in texts.items() if text.startswith(self._header)}

    def install(self, plan: UnitPlan) -> tuple[list[str], list[str]]:
        """Write, start and remove units to match the plan.

        Return a line for each change, and the hardening that was left out so that they start.
        """
        existing = self.installed()
        for name in plan.units.keys() - existing.keys():
            if os.path.lexists(self._folder / name):
                raise ConfigError.at(Place(self._folder / name), _NOT_OURS)
        self._systemctl("daemon-reload")  # so that nothing is written where systemd is not running
        _prepare_state(plan.site)
        saved = [*_save_credentials(plan), *_save_environment(plan.site)]
        left_out = unsupported_settings(plan.site) if plan.units else []
        units = {name: without_settings(text, left_out) for name, text in plan.units.items()}
        obsolete = [
            name
            for name in existing
            if name not in plan.units and Path(name).stem not in plan.unreadable
        ]
        removed = self._remove(obsolete)
        changed = [name for name, text in units.items() if existing.get(name) != text]
        self._folder.mkdir(parents=True, exist_ok=True)
        for name in changed:
            (self._folder / name).write_text(units[name])
        self._systemctl("daemon-reload")
        self._control(plan.units, "enable", "--now")
        self._control((name for name in changed if name in existing), "restart")
        lines = [*saved, *removed, *(f"installed {self._folder / name}" for name in changed)]
        return lines, left_out

    def uninstall(self) -> list[str]:
        removed = self._remove(list(self.installed()))
        self._systemctl("daemon-reload")
        return removed

    def _remove(self, names: list[str]) -> list[str]:
        self._control(names, "disable", "--now")  # a run that is under way may finish
        for name in names:
            (self._folder / name).unlink()
        return [f"removed {self._folder / name}" for name in names]

    def _control(self, names: Iterable[str], *command: str) -> None:
        """Run a command on the timers and the daemon. A job's service is left to its timer."""
        if units := [name for name in names if name.endswith(".timer") or name == DAEMON_UNIT]:
            self._systemctl(*command, "--", *units)

    def _systemctl(self, *arguments: str) -> None:
        command = ["systemctl", *(["--user"] if self._is_user else []), *arguments]
        try:
            subprocess.run(
                command, capture_output=True, text=True, check=True, timeout=_SYSTEMCTL_SECONDS
            )
        except (OSError, subprocess.SubprocessError) as error:
            reason = str(getattr(error, "stderr", None) or error).strip()
            raise OSError(
                f"`{' '.join(command[:3])}` failed: {reason}\nSystem units need root, and user "
                "units --user. Where there is no systemd, use `cron-runner serve`."
            ) from None


def stale_units(home: Home, jobs: list[Job]) -> Iterator[str]:
    """Yield a warning for each installed unit that no longer matches its job."""
    for is_user, install in (False, "install"), (True, "install --user"):
        units = Installer(home.path, is_user).installed()
        services = {
            Path(name).stem: text for name, text in units.items() if name.endswith(".service")
        }
        remedy = f"run `cron-runner systemd {install}`"
        if any("landlock" not in text for text in services.values()):
            yield f"the units are stale, and keep the sandbox from starting; {remedy} again"
        if not units or DAEMON_UNIT in units:
            continue
        for job in jobs:
            text = services.pop(unit_name(job.name), None)
            if job.schedule and text is None:
                yield f"job '{job.name}' has no timer; {remedy}"
            elif text and f"{quoted(f'CRON_RUNNER_TIMER={job.timer_key}')}\n" not in text:
                yield f"the units of job '{job.name}' are stale; {remedy}"
        for name in services:
            yield f"{name}.timer is stale: its job is gone; {remedy}"


def start_schedules(home: Home) -> None:
    """Start counting each job's slots, so that even the first is caught up after downtime."""
    with open_state(home) as state:
        for job in home.jobs():
            slots.track(state.store, job, datetime.now(UTC))


def _prepare_state(site: Site) -> None:
    if not site.state.exists():
        site.state.mkdir(0o700, parents=True)
        if os.geteuid() == 0:
            owner = site.home.stat()
            os.chown(site.state, owner.st_uid, owner.st_gid)


def _save_credentials(plan: UnitPlan) -> Iterator[str]:
    for name in sorted(plan.credentials):
        path = plan.site.credentials / name
        if _save_privately(path, plan.home.variables.get(name) or ""):
            yield f"saved {name} from this shell as the credential {path}"


def _save_environment(site: Site) -> Iterator[str]:
    variables = site.private_environment
    lines = (f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
    if variables and _save_privately(site.environment_file, "".join(lines)):
        yield f"saved {', '.join(variables)} from this shell in {site.environment_file}"


def _save_privately(path: Path, text: str) -> bool:
    """Return whether the file has changed."""
    if path.exists() and path.read_text() == text:
        return False
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.touch(0o600)
    path.write_text(text)
    return True
