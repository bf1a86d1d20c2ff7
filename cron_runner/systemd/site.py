"""Works out, on this host, the units that a home needs."""

import hashlib
import os
import pwd
import re
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct

from cron_runner.config.errors import Problem
from cron_runner.config.home import Home, credentials_root
from cron_runner.config.plan import draft_plan
from cron_runner.processes.group import NETWORK_VARIABLES, own_script_folders
from cron_runner.systemd.units import Site, daemon_unit, job_units, unit_name

_SYSTEM_PATH = ["/usr/local/bin", "/usr/bin", "/bin"]
_SET_BY_SYSTEMD = {"HOME", "USER", "LOGNAME", "PATH", "SHELL", "LANG", "XDG_RUNTIME_DIR"}


class UnitPlan(Struct):
    """The units that a home needs, by file name, and the problems in its jobs."""

    home: Home
    site: Site
    units: dict[str, str] = {}
    credentials: set[str] = set()
    """The variables that come from this shell, where a unit would not find them."""
    unreadable: set[str] = set()
    """Units, without their suffix, of jobs whose files are too broken to say."""
    errors: list[Problem] = []
    warnings: list[Problem] = []


def credentials_folder(home: Path, is_user: bool) -> Path:
    digest = hashlib.sha256(os.fsencode(home)).hexdigest()[:12]
    return credentials_root(is_user) / f"credentials-{digest}"


def _find_site(home: Home, is_user: bool) -> Site:
    """Describe this host. A system unit runs as the state's owner, as runs by hand do."""
    state = Path(os.path.abspath(home.state_dir))
    owner = (state if state.exists() else home.path).stat().st_uid
    names = {user.pw_uid: user.pw_name for user in pwd.getpwall()}
    folders = [Path(each) for each in reversed(own_script_folders())]
    scripts = next((each for each in folders if (each / "run-job").exists()), folders[-1])
    on_path = [each for each in os.get_exec_path() if each.startswith("/")]
    return Site(
        home.path,
        state,
        names.get(owner, str(owner)),
        is_user,
        scripts,
        os.pathsep.join(dict.fromkeys([*on_path, *_SYSTEM_PATH])),
        credentials_folder(home.path, is_user),
        os.environ.get("TZ"),
        _carried_variables(),
    )


def _carried_variables() -> dict[str, str]:
    """Return what this shell has that a unit needs, to reach the network and to find browsers."""
    carried = {name: os.environ[name] for name in NETWORK_VARIABLES if os.environ.get(name)}
    usual = Path(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ms-playwright"
    )
    browsers = os.environ.get("PLAYWRIGHT_BROWSERS_PATH") or str(usual)
    if os.path.isdir(browsers):  # the unit's own cache would hide them
        carried["PLAYWRIGHT_BROWSERS_PATH"] = browsers
    return carried


def plan_units(home: Home, *, is_user: bool, as_daemon: bool) -> UnitPlan:
    site = _find_site(home, is_user)
    plan, variables = UnitPlan(home, site), home.variables
    used_by_all = set(variables.used)
    for job in home.jobs():
        if job.is_unreadable:
            plan.unreadable.add(unit_name(job.name))
            plan.errors += job.problems
        elif job.schedule:
            variables.used = set(used_by_all)
            plan.warnings += draft_plan(home, home.load([job.path])).problems
            names = variables.used - variables.dotenv.keys() - _SET_BY_SYSTEMD
            credentials = {
                name for name in names if re.fullmatch(r"\w+", name) and variables.get(name)
            }
            plan.credentials |= credentials
            plan.units |= job_units(site, job, credentials, datetime.now(UTC).year)
    if as_daemon:
        plan.units = daemon_unit(site, plan.credentials)
    return plan
