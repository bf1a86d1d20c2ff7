"""What the sandbox adds to the start of a run's first server."""

import statistics
import subprocess
import sys

from tests.rig.home import IMAGE, Home, steps

CROWD = 1000

# In a new process each time, as in a run, where nothing is warm and the rules are yet to be made.
_START = """
import sys, time
from pathlib import Path
from cron_runner.config.home import Home
from cron_runner.config.plan import draft_plan
from cron_runner.processes.group import Processes
from cron_runner.processes.access import sandbox_for

home, sandboxed = Home(Path(sys.argv[1])), sys.argv[2] == "True"
plan = draft_plan(home, home.job("job")).validated()
planned = time.perf_counter()
sandbox = sandbox_for(home, plan)
started = planned if sandboxed else time.perf_counter()
processes = Processes("run", sandbox)
child = processes.spawn(["/bin/true"], home.work_dir("job"), {}, sandboxed=sandboxed)
print(time.perf_counter() - started)
assert child.is_sandboxed == sandboxed
processes.close()
"""


def added_milliseconds(home):
    home.job(steps=steps(IMAGE))
    home.write(".env", "KEY=made-up")
    assert home.run().code == 0

    def start(sandboxed):
        command = [sys.executable, "-c", _START, home.path, str(sandboxed)]
        return float(subprocess.check_output(command, env=home.env))

    return 1000 * statistics.median(start(True) - start(False) for _ in range(21))


def crowd(folder, count):
    for number in range(count):
        (folder / f"entry-{number}").mkdir()


def benchmark(new_home, score):
    user = new_home().path
    crowd(user, 50)
    usual = Home(user / ".cron-runner")
    usual.env["HOME"] = str(user)

    tmp = new_home().path
    crowd(tmp, CROWD)
    crowded = Home(tmp / "home")
    crowded.env["TMPDIR"] = str(tmp)

    in_usual, in_crowded = added_milliseconds(usual), added_milliseconds(crowded)
    # Each entry beside the home takes a rule of its own, so no one goal fits every /tmp.
    score.note(
        "The sandbox, added to a server's start in ~/.cron-runner",
        f"{in_crowded:.1f} ms with the home in a /tmp of {CROWD:,} entries",
        in_usual,
        at_most=5,
        unit=" ms",
    )
