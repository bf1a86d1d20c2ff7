"""A run goes on whatever becomes of its stdout and stderr, and runs do not disturb the shared log."""

import subprocess
import sys

import pytest

from tests.rig.home import SCRIPTS, image, steps


@pytest.mark.parametrize("log_format", ["console", "json"])
@pytest.mark.parametrize("ending", ["2>&1 | head -1", "2>&-", ">&-", "<&- >&- 2>&-"])
def test_a_closed_stream_stops_no_run(home, log_format, ending):
    home.job(steps=steps(*[image(n=number, seconds=0.05) for number in range(5)]))
    line = f"set -o pipefail; {SCRIPTS}/run-job job --log-format {log_format} {ending}"
    shell = home.spawn("bash", "-c", line, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert home.finish(shell).code == 0
    assert len(home.bill) == len(home.logged("call_charged")) == 5


def test_a_stderr_that_nobody_reads_stalls_no_run_and_gets_no_torn_line(home):
    home.job(shop=home.vendor(spend_limit=0), steps=steps(*[image(n=n) for n in range(400)]))
    process = home.start("job", stdout=subprocess.DEVNULL)
    assert process.wait(60) == 0
    assert len(home.bill) == 400
    assert 0 < len(home.finish(process).events) < len(home.events)


WRITER = """
import sys
from pathlib import Path
from cron_runner.log.writer import open_log
from cron_runner.redaction import Secrets
log = open_log(Path(sys.argv[1]), "job", sys.argv[2], Secrets(), lambda *_: None)
print(flush=True), sys.stdin.read()
for _ in range(2000):
    log.info("timer_stale", message="x" * 5000)
"""


def test_runs_that_log_at_once_leave_no_blank_line(home, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [home.spawn(sys.executable, "-c", WRITER, tmp_path, n, **pipes) for n in range(4)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(60) for writer in writers] == [0] * 4
    assert sum(log.read_bytes().count(b"\n") for log in tmp_path.glob("*.jsonl")) == 4 * 2000
