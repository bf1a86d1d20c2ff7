"""Tells whether a container's state outlasts it. Where it does not, no budget would hold."""

import os
import re
from pathlib import Path

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.home import Home

VARIABLE = "CRON_RUNNER_REQUIRE_VOLUME"
"""The image sets it to 1."""

_ANONYMOUS_VOLUME = re.compile(r"/[0-9a-f]{64}/_data(/|$)")


def require_lasting_state(home: Home) -> None:
    """Raise `ConfigError` in the image, if the spend so far would be lost with the container."""
    if os.environ.get(VARIABLE, "") in ("", "0") or home.entry.store:
        return
    mounts = os.fsdecode(Path("/proc/self/mountinfo").read_bytes())
    if place := temporary_place((home.state_dir / "audit").resolve(), mounts):
        raise ConfigError.at(
            Place(home.state_dir),
            f"the state is {place}, so each new container would start its budgets from nothing; "
            "set `store` in config.yaml to a postgresql:// URL, or mount a named volume or a "
            "PersistentVolumeClaim here",
        )


def temporary_place(folder: Path, mountinfo: str) -> str | None:
    """Say where a folder is, if that place goes away with the container or the pod."""
    source, target, kind = "/", Path("/"), ""
    for line in mountinfo.splitlines():
        fields = line.split(" ")
        mounted_at = Path(_unescaped(fields[4]))
        # Of two mounts at one place, the later covers the earlier.
        if folder.is_relative_to(mounted_at) and mounted_at.is_relative_to(target):
            source, target, kind = fields[3], mounted_at, fields[fields.index("-") + 1]
    if target == Path("/"):
        return "on the container's own disk"
    if kind in ("tmpfs", "ramfs"):
        return "in memory"
    if "/kubernetes.io~empty-dir/" in source:
        return "in an emptyDir"
    if _ANONYMOUS_VOLUME.search(source):
        return "in an anonymous volume"
    return None


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)
