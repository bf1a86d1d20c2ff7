"""Finds out which of a unit's hardening this host can give, by starting a command under it."""

import re
import subprocess
from collections.abc import Sequence

from cron_runner.systemd.units import Site, hardening_of

_SECONDS = 30
_FIRST = ("PrivateUsers=", "ReadWritePaths=")
"""Others work only with these."""


def unsupported_settings(site: Site) -> list[str]:
    """List the lines with which a unit would not start, or could not write to the state."""
    settings = sorted(hardening_of(site), key=lambda line: not line.startswith(_FIRST))
    if _starts(site, settings) or not _starts(site, []):  # then the hardening is not at fault
        return []
    kept: list[str] = []
    for setting in settings:
        if _starts(site, [*kept, setting]):
            kept.append(setting)
    return [setting for setting in settings if setting not in kept]


def without_settings(unit: str, settings: Sequence[str]) -> str:
    for setting in settings:
        unit = re.sub(rf"(?m)^(?={re.escape(setting)}$)", "# This host cannot give: ", unit)
    return unit


def _starts(site: Site, settings: Sequence[str]) -> bool:
    scope = "--user" if site.is_user else f"--uid={site.user}"
    properties = [f"--property={setting.replace('%%', '%')}" for setting in settings]
    command = ["systemd-run", scope, "--wait", "--collect", "--quiet", *properties]
    command += [f"--working-directory={site.state}", "test", "-w", "."]
    try:
        return not subprocess.run(command, capture_output=True, timeout=_SECONDS).returncode
    except (OSError, subprocess.TimeoutExpired):
        return False
