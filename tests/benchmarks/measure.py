"""Times whole processes, and keeps the score."""

import json
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

# A child's peak memory starts from its parent's, so a small process does the starting.
_LAUNCHER = """
import json, os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
started = time.perf_counter()
pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, used = os.wait4(pid, 0)
cpu, code = used.ru_utime + used.ru_stime, os.waitstatus_to_exitcode(status)
print(json.dumps([code, time.perf_counter() - started, cpu, used.ru_maxrss / 1024]))
"""


@dataclass
class Cost:
    seconds: float
    cpu: float
    mib: float


def measure(home, *command, code=0):
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    found, *cost = json.loads(subprocess.check_output(launch, env=home.env, cwd=home.path))
    assert found == code, f"{command} exited with {found}"
    return Cost(*cost)


def in_turns(rounds, **runners):
    """The median cost of each, taken in turns after a round to warm the caches."""
    table = [[run() for run in runners.values()] for _ in range(rounds + 1)][1:]
    return {
        name: Cost(
            *(statistics.median(getattr(cost, key) for cost in costs) for key in vars(costs[0]))
        )
        for name, costs in zip(runners, zip(*table, strict=True), strict=True)
    }


def tree_of(pid):
    children = [
        int(each)
        for task in Path(f"/proc/{pid}/task").iterdir()
        for each in (task / "children").read_text().split()
    ]
    return [pid, *(each for child in children for each in tree_of(child))]


def cpu_of(pid):
    """Seconds used by a process, its live descendants, and all that they have waited for."""
    ticks = (
        Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split()[11:15]
        for each in tree_of(pid)
    )
    return sum(int(count) for counts in ticks for count in counts) / 100


@dataclass
class Score:
    misses: list = field(default_factory=list)

    def note(self, what, figures, value=None, at_least=None, at_most=None, unit="×"):
        verdict = "" if value is None else f"{value:.3g}{unit}"
        if at_least or at_most:
            is_met = value >= at_least if at_least else value <= at_most
            verdict += f" (goal {'≥' if at_least else '≤'} {at_least or at_most:.3g}){'' if is_met else ' MISSED'}"
            self.misses += [] if is_met else [what]
        print(f"| {what} | {figures} | {verdict} |", flush=True)
