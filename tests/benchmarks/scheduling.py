"""The daemon, and a timer's wake-up."""

import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from tests.benchmarks.measure import Cost, cpu_of, in_turns, measure, tree_of
from tests.benchmarks.runs import peer_runners, scripted, under_two_budgets
from tests.rig.home import IMAGE, SCRIPTS, steps, wait_for


def finished(home):
    return sum(
        log.read_bytes().count(b'"event":"run_finished"') for log in home.path.glob("state/audit/*")
    )


def started_daemon(home, *flags):
    daemon = home.serve(*flags)
    wait_for(lambda: "serve_started" in (home.path / "serve.log").read_text())
    return daemon


def wait_slowly_for(condition):
    wait_for(lambda: time.sleep(0.5) or condition(), seconds=600)


def stop(daemon):
    daemon.terminate()
    daemon.wait(60)


def a_served_run(home, score, count=10):
    """Each side has the machine to itself, and its CPU includes the server's."""

    def served():
        done, before = finished(home), cpu_of(daemon.pid)
        home.bill_path.write_text("")
        for number in range(count):
            home.job(f"job{number}", mcp_servers=["shop"], schedule=datetime.now(UTC).isoformat())
        wait_slowly_for(lambda: finished(home) == done + count)
        time.sleep(0.5)
        assert len(home.bill) == 5 * count
        return Cost(0, (cpu_of(daemon.pid) - before) / count, 0)

    with scripted(5) as model:
        under_two_budgets(home, model)
        daemon = started_daemon(home, "--max-runs=1")
        costs = in_turns(7, ours=served, **peer_runners(home, model, 5))
        stop(daemon)
    cpu = costs.pop("ours").cpu
    best = min(cost.cpu for cost in costs.values())
    figures = f"{cpu * 1000:.0f} ms, the faster peer {best * 1000:.0f} ms"
    score.note("CPU of a 5-call run under `serve`", figures, best / cpu, at_least=15)


def a_burst_of_jobs(home, score, count=200):
    with scripted(5) as model:
        under_two_budgets(home, model)
        home.job("warm-up", mcp_servers=["shop"], schedule=datetime.now(UTC).isoformat())
        daemon = started_daemon(home)
        wait_slowly_for(lambda: finished(home))
        due = (datetime.now(UTC) + timedelta(seconds=6)).replace(microsecond=0)
        for number in range(count):
            home.job(f"job{number}", mcp_servers=["shop"], schedule=due.isoformat())
        time.sleep(due.timestamp() - time.time() - 0.1)
        home.bill_path.write_text("")
        before = cpu_of(daemon.pid)
        wait_slowly_for(lambda: finished(home) > count)
        took = time.time() - due.timestamp()
        time.sleep(1)
        cpu = (cpu_of(daemon.pid) - before) / count
        stop(daemon)
    once = sum(calls == 5 for calls in Counter(each["run_id"] for each in home.bill).values())
    assert (
        len(home.bill) == 5 * once
        and len({each["job"] for each in home.logged("run_finished", status="ok")}) == once + 1
    )
    score.note(
        f"{count} jobs due in one second",
        f"all done in {took:.0f} s, at {cpu * 1000:.0f} ms of CPU each",
        once,
        at_least=count,
        unit=" ran once",
    )


def an_idle_daemon(home, score, seconds=20):
    for number in range(1000):
        home.job(f"job{number}", steps=steps(IMAGE), schedule=f"{number % 60} {number % 24} 29 2 *")
    daemon = started_daemon(home)
    time.sleep(4)
    before = cpu_of(daemon.pid)
    time.sleep(seconds)
    share = (cpu_of(daemon.pid) - before) / seconds
    stop(daemon)
    score.note(
        "An idle daemon with 1,000 jobs",
        f"over {seconds} s",
        share * 100,
        at_most=1,
        unit="% of a core",
    )


def a_wakeup(home, score):
    home.job(steps=steps(IMAGE), schedule="0 0 29 2 *")
    run = partial(measure, home, SCRIPTS / "run-job", "job")
    costs = in_turns(31, idle=partial(run, "--scheduled", code=75), real=run)
    figures = f"{costs['idle'].seconds:.2f} s, a one-step run {costs['real'].seconds:.2f} s"
    score.note(
        "A wake-up with nothing due",
        figures,
        costs["real"].seconds / costs["idle"].seconds,
        at_least=3,
    )


def footprint(pid):
    """Of the daemon and its helpers, without the runs, which are its grandchildren."""
    own = [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
    pages = sum(int(Path(f"/proc/{each}/statm").read_text().split()[1]) for each in own)
    return (
        pages / 256,
        sum(len(list(Path(f"/proc/{each}/fd").iterdir())) for each in own),
        len(tree_of(pid)),
    )


def a_day(home, score, runs=1440):
    """As many runs as a job that is due each minute makes in a day, measured at rest."""

    def run_until(count):
        paths = [
            home.job(f"job{number}", steps=steps(IMAGE), schedule="every 1s")
            for number in range(12)
        ]
        wait_slowly_for(lambda: finished(home) >= count)
        for path in paths:
            path.unlink()
        time.sleep(6)
        return footprint(daemon.pid)

    daemon = started_daemon(home)
    early, late = run_until(100), run_until(100 + runs)
    stop(daemon)
    figures = ", ".join(
        f"{name} {a:.4g} → {b:.4g}"
        for name, a, b in zip(("MiB", "descriptors", "processes"), early, late, strict=True)
    )
    score.note(
        f"The daemon after {runs:,} more runs",
        figures,
        max(b / a for a, b in zip(early, late, strict=True)),
        at_most=1.02,
    )


def benchmark(new_home, score):
    for part in a_served_run, a_burst_of_jobs, an_idle_daemon, a_wakeup, a_day:
        part(new_home(), score)
