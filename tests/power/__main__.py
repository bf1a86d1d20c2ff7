"""Cuts the power to a virtual machine while paid calls flow, and looks for lost charges.

Needs qemu-system-x86 and e2fsprogs; to build the guest, also debootstrap and root.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from tests.power.cuts import Trial
from tests.power.jobs import MAX_CUTS
from tests.power.machine import Machine
from tests.rig.home import ROOT

parser = argparse.ArgumentParser(prog="python -m tests.power", description=__doc__)
parser.add_argument("--guest", type=Path, required=True, metavar="DIR", help="built if empty")
parser.add_argument("--cuts", type=int, default=10)
parser.add_argument("--seed", type=int, default=1, help="picks the call that each cut follows")
parser.add_argument(
    "--source", type=Path, default=ROOT, metavar="CHECKOUT", help="the code to test"
)
options = parser.parse_args()
if not 1 <= options.cuts <= MAX_CUTS:
    parser.error(f"--cuts must be from 1 to {MAX_CUTS}")

with tempfile.TemporaryDirectory(prefix="cron-runner-power-") as folder:
    machine = Machine(options.guest.resolve(), options.source.resolve(), Path(folder))
    trial = Trial(machine, options.seed)
    for slot in range(options.cuts + 1):
        started = time.monotonic()
        trial.boot(slot, is_cut=slot < options.cuts)
        seconds = time.monotonic() - started
        print(f"Boot {slot}: {seconds:.0f} s, {trial.breaches.total()} breaches", file=sys.stderr)
for title, table in ("Done", trial.done), ("Breaches", trial.breaches):
    print(title, *(f"{count:8,}  {name}" for name, count in table.items()), sep="\n")
sys.exit(any(trial.breaches.values()))
