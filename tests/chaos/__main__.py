"""`make chaos`: a seeded soak, on both stores, through `run-job` and `serve`."""

import argparse
import sys

from tests.chaos.backlog import backlog_soak
from tests.chaos.soak import soak
from tests.rig.postgres import Postgres, find_programs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--runs", type=int, default=1000)
parser.add_argument("--break-gate", action="store_true", help="to see the soak fail")
options = parser.parse_args()
if not find_programs():
    sys.exit("The soak needs PostgreSQL's server programs: apt-get install postgresql")

with Postgres() as postgres:
    size = min(options.runs, 64)
    counts, found = soak(
        options.seed, options.runs, size, postgres, is_gate_broken=options.break_gate
    )
    if not options.break_gate:
        for store, hosts in (None, 1), (postgres, 1), (postgres, 2):
            done, broken = backlog_soak(options.seed, store, hosts)
            counts.update(done)
            found.update(broken)
for title, table in ("Done", sorted(counts.items())), ("Breaches", found.items()):
    print(title, *(f"{count:8,}  {name}" for name, count in table), sep="\n")
sys.exit(any(found.values()))
