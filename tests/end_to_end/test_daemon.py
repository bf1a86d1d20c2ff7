"""A real `cron-runner serve`."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.rig.home import IMAGE, ROOT, image, named, steps, wait_for


def now():
    return datetime.now(UTC).isoformat()


def news(home):
    return (home.path / "serve.log").read_text()


def stop(daemon):
    daemon.terminate()
    assert daemon.wait(60) == 0


def test_two_daemons_a_timer_and_a_restart_run_a_slot_once(home, store_keys):
    home.config(**store_keys)
    home.job(steps=steps(IMAGE), schedule=now())
    daemons = [home.serve(), home.serve()]
    home.run("job", "--scheduled")
    wait_for(lambda: home.logged("run_finished") and news(home).count("serve_started") == 2)
    for daemon in daemons:
        stop(daemon)
    restarted = home.serve()
    wait_for(lambda: news(home).count("serve_started") == 3)
    stop(restarted)
    assert len(home.bill) == 1
    assert len(home.logged("run_started")) == 1


def test_runs_start_with_the_stores_driver_loaded_only_if_they_use_it(home, store_keys):
    home.config(**store_keys)
    home.job(steps=steps(IMAGE), schedule=now())
    daemon = home.serve()
    wait_for(lambda: home.logged("run_finished"))
    helpers = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text().split()
    loaded = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in helpers)
    stop(daemon)
    assert "pydantic_core" in loaded
    assert ("psycopg" in loaded) == bool(store_keys)


@pytest.mark.slow
def test_runs_past_the_cap_queue_and_a_bad_file_stops_no_other(home):
    home.write("jobs/bad.yaml", "prompt: [")
    for number in range(6):
        home.job(f"job{number}", steps=steps(home.held_call()), schedule=now(), catch_up=0)
    daemon = home.serve("--max-runs=2")
    wait_for(lambda: len(home.bill) >= 2)
    home.release()
    wait_for(lambda: len(home.logged("run_finished")) == 7)
    stop(daemon)
    live, most = 0, 0
    for event in home.events:
        live += {"run_started": 1, "run_finished": -1}.get(event["event"], 0)
        most = max(most, live)
    assert most == 2
    assert Counter(each["status"] for each in home.logged("run_finished")) == {"ok": 6, "failed": 1}
    errors = named(map(json.loads, news(home).splitlines()), "serve_error")
    assert "bad.yaml" in errors[0]["message"]


@pytest.mark.slow
def test_added_edited_and_removed_jobs_are_picked_up(home, tmp_path):
    """A removed job that is still woken logs nothing, so the test counts the daemon's workers."""

    def wakeups(name):
        return (tmp_path / "wakeups").read_text().split().count(name)

    home.env |= {
        "PYTHONPATH": str(ROOT / "tests/rig/wakeups"),
        "WAKEUPS": str(tmp_path / "wakeups"),
    }
    daemon = home.serve()
    wait_for(lambda: "serve_started" in news(home))
    path = home.job(steps=steps(IMAGE), schedule="0 0 29 2 *")
    home.job("marker", steps=steps(("get_status", {})), schedule=now())
    wait_for(lambda: home.logged("run_finished", job="marker"))
    home.job(steps=steps(IMAGE), schedule="every 1s")
    wait_for(lambda: len(home.logged("run_finished", job="job")) >= 2)
    path.unlink()
    home.job("last", steps=steps(("get_status", {})), schedule="every 1s")
    wait_for(lambda: home.logged("run_finished", job="last"))
    before, ticks = wakeups("job"), wakeups("last")
    wait_for(lambda: wakeups("last") >= ticks + 4)
    stop(daemon)
    assert 2 <= before <= wakeups("job") <= before + 1  # one may have been in the queue
    started = [each["slot"] for each in home.logged("run_started", job="job")]
    assert len(set(started)) == len(started) and "Traceback" not in news(home)


def test_sigterm_lets_a_run_finish_and_a_second_one_interrupts(home):
    home.job("short", steps=steps(home.held_call(), IMAGE), schedule=now())
    home.job("long", steps=steps(image(seconds=60)), schedule=now())
    daemon = home.serve()
    wait_for(lambda: len(home.bill) >= 2)
    daemon.terminate()
    wait_for(lambda: "serve_draining" in news(home))
    home.release()
    wait_for(lambda: home.logged("run_finished", job="short", status="ok"))
    stop(daemon)
    assert home.logged("run_finished", job="long", status="interrupted") and not home.leftovers()


@pytest.mark.slow
def test_the_daemon_ends_a_frozen_run_and_a_killed_one_hurts_no_other(home, web):
    hook = web()
    home.config(notify={"urls": [f"json://{hook.address}"], "when": ["timed_out", "interrupted"]})
    home.job("frozen", steps=steps(image(seconds=60)), schedule=now(), timeout=15)
    home.job("killed", steps=steps(image(seconds=60)), schedule=now())
    daemon = home.serve()
    wait_for(lambda: len(home.bill) == 2)
    for marker in home.path.glob("state/live/*"):
        facts = json.loads(marker.read_text())
        os.kill(
            facts["pid"],
            signal.SIGSTOP if facts["job_path"].endswith("frozen.yaml") else signal.SIGKILL,
        )
    assert not home.logged("run_finished", job="frozen")  # or its own deadline has ended it
    wait_for(lambda: len(hook.received) == 2, seconds=90)
    stop(daemon)
    endings = home.logged("run_finished")
    statuses = {each["job"]: each["status"] for each in endings}
    assert statuses == {"frozen": "timed_out", "killed": "interrupted"}
    assert [each["spend"]["shop"]["spent"] for each in endings] == [20, 20]
    wait_for(lambda: not home.leftovers())


def test_the_daemon_notices_a_suspend(home, set_clock):
    home.job(steps=steps(IMAGE), schedule="0 * * * *")
    set_clock("2027-05-01T02:30Z")
    daemon = home.serve()
    wait_for(lambda: "serve_started" in news(home))
    set_clock("2027-05-01T05:20Z")
    daemon.send_signal(signal.SIGUSR1)
    # A scheduler thread that starts late reads the new time, and wakes the job by itself.
    wait_for(lambda: "clock_stepped" in news(home))
    wait_for(lambda: home.logged("run_finished"))
    stop(daemon)
    assert len(home.bill) == 1, news(home)
    assert [each["slot"][11:16] for each in home.logged("slot_missed")] == ["03:00", "04:00"]


def test_a_daemon_that_dies_as_it_asks_for_a_run_leaves_no_traceback(home):
    """The moment is too short to hit with a kill, so this connects and hangs up as one would."""
    script = """
import socket
from multiprocessing import forkserver
forkserver.set_forkserver_preload(["cron_runner.daemon.warm"])
forkserver.ensure_running()
with socket.socket(socket.AF_UNIX) as daemon:
    daemon.connect(forkserver._forkserver._forkserver_address)
    daemon.shutdown(socket.SHUT_WR)
    daemon.recv(1)
"""
    outcome = home.finish(home.spawn(sys.executable, "-c", script, stderr=subprocess.PIPE))
    assert (outcome.code, outcome.stderr) == (0, "")
