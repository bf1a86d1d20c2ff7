"""Brings the installed units in line with a home's jobs."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.home import Home, settings_folder
from cron_runner.config.schema.jobs import Job
from cron_runner.entry import open_state
from cron_runner.store import slots
from cron_runner.systemd.site import Wanted
from cron_runner.systemd.units import DAEMON_UNIT, Site, header, quoted, unit_name

_SYSTEMCTL_SECONDS = 420


class Installer:
    def __init__(self, home: Path, is_user: bool) -> None:
        self._header = f"{header(home)}\n"
        self._is_user = is_user
        self._folder = settings_folder(is_user) / "systemd" / ("user" if is_user else "system")

    def installed(self) -> dict[str, str]:
        """This home's units. Those of other homes, and hand-written ones, are not ours to touch."""
        files = (path for path in self._folder.glob("cron-runner*") if path.is_file())
        texts = {path.name: path.read_text() for path in sorted(files)}
        return {name: text for name, text in texts.items() if text.startswith(self._header)}

    def install(self, site: Site, wanted: Wanted, home: Home) -> list[str]:
        """Returns what it did, in words."""
        had = self.installed()
        for name in wanted.units.keys() - had.keys():
            if os.path.lexists(self._folder / name):
                message = (
                    "belongs to another home, or was written by hand; remove it, or rename the job"
                )
                raise ConfigError.at(Place(self._folder / name), message)
        self._systemctl("daemon-reload")  # so that nothing is written where systemd is not running
        _prepare_state(site)
        saved = _save_credentials(site, wanted, home)
        gone = [
            name
            for name in had
            if name not in wanted.units and Path(name).stem not in wanted.unreadable
        ]
        removed = self._remove(gone)
        changed = [name for name, text in wanted.units.items() if had.get(name) != text]
        self._folder.mkdir(parents=True, exist_ok=True)
        for name in changed:
            (self._folder / name).write_text(wanted.units[name])
        self._systemctl("daemon-reload")
        self._for_starters(wanted.units, "enable", "--now")
        self._for_starters((name for name in changed if name in had), "restart")
        return [*saved, *removed, *(f"installed {self._folder / name}" for name in changed)]

    def uninstall(self) -> list[str]:
        removed = self._remove(list(self.installed()))
        self._systemctl("daemon-reload")
        return removed

    def _remove(self, names: list[str]) -> list[str]:
        self._for_starters(names, "disable", "--now")  # a run that is under way may finish
        for name in names:
            (self._folder / name).unlink()
        return [f"removed {self._folder / name}" for name in names]

    def _for_starters(self, names: Iterable[str], *command: str) -> None:
        """Timers and the daemon start by themselves. A job's service is started by its timer."""
        if starters := [name for name in names if name.endswith(".timer") or name == DAEMON_UNIT]:
            self._systemctl(*command, "--", *starters)

    def _systemctl(self, *arguments: str) -> None:
        command = ["systemctl", *(["--user"] if self._is_user else []), *arguments]
        try:
            subprocess.run(
                command, capture_output=True, text=True, check=True, timeout=_SYSTEMCTL_SECONDS
            )
        except (OSError, subprocess.SubprocessError) as error:
            said = str(getattr(error, "stderr", None) or error).strip()
            raise OSError(
                f"`{' '.join(command[:3])}` failed: {said}\nSystem units need root, and user units "
                "--user. Where there is no systemd, use `cron-runner serve`."
            ) from None


def stale_units(home: Home, jobs: list[Job]) -> Iterator[str]:
    for is_user in False, True:
        units = Installer(home.path, is_user).installed()
        services = {
            Path(name).stem: text for name, text in units.items() if name.endswith(".service")
        }
        remedy = f"run `cron-runner systemd install{' --user' * is_user}`"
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


def start_clocks(home: Home) -> None:
    """From now on each job's slots are owed, even if the host is down for the very first."""
    with open_state(home) as state:
        for job in home.jobs():
            slots.due(state.store, job, datetime.now(UTC))


def _prepare_state(site: Site) -> None:
    if not site.state.exists():
        site.state.mkdir(0o700, parents=True)
        if os.geteuid() == 0:
            owner = site.home.stat()
            os.chown(site.state, owner.st_uid, owner.st_gid)


def _save_credentials(site: Site, wanted: Wanted, home: Home) -> list[str]:
    saved = []
    for name in sorted(wanted.credentials):
        path, value = site.credentials / name, home.variables.get(name) or ""
        if not path.exists() or path.read_text() != value:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.touch(0o600)
            path.write_text(value)
            saved.append(f"saved {name} from this shell as the credential {path}")
    return saved
