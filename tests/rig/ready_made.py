"""The units in systemd/, as the generator writes them for a standard place. Run it to renew them."""

from pathlib import Path
from zoneinfo import ZoneInfo

from cron_runner.config.schema.jobs import load_job
from cron_runner.config.variables import Variables
from cron_runner.systemd.units import Site, daemon_unit, job_units
from tests.rig.home import ROOT

HOME = Path("/var/lib/cron-runner")
SCRIPTS = Path("/opt/cron-runner/bin")


def ready_made():
    site = Site(
        HOME, HOME / "state", "cron-runner", False, SCRIPTS, "/usr/local/bin:/usr/bin:/bin", HOME
    )
    job = load_job(ROOT / "jobs/demo.yaml", Variables(HOME), ZoneInfo("UTC"))
    units = job_units(site, job, [], 2027) | daemon_unit(site, [])
    # Copied and edited by hand, they are neither `install`'s to remove nor its to find stale.
    note = "# To install by hand: see docs/scheduling.md.\n"
    ours = ("# Written by", 'Environment="CRON_RUNNER_TIMER')
    return {
        name: note + "".join(line for line in text.splitlines(True) if not line.startswith(ours))
        for name, text in units.items()
    }


if __name__ == "__main__":
    for name, text in ready_made().items():
        (ROOT / "systemd" / name).write_text(text)
