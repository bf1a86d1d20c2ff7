"""`cron-runner metrics`, and the daemon's `/metrics` and `/healthz`."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from cron_runner.daemon.monitor import MAX_CONNECTIONS
from tests.rig.home import IMAGE, free_port, is_listening, steps, wait_for
from tests.rig.metrics import Metrics, get, listening_daemon, metrics_of
from tests.rig.stores import StoreHarm

HALF_AN_HOUR = 1800


def at(moment):
    return datetime.fromisoformat(moment).timestamp()


def test_spend_budgets_and_refusals_match_the_bill_and_outlast_the_store(home, store_keys):
    budgets = [{"server": "shop", "limit": limit, "per": "month"} for limit in (150, 900)]
    shop = home.vendor(usd_per_unit=0.01)
    home.config(**store_keys, mcp_servers={"shop": shop}, budgets=budgets)
    own = [{"limit": 2, "per": "month"}, {"limit": 9, "per": "run"}]
    calls = steps(*[IMAGE] * 6)
    home.job('a "b"', mcp_servers=["shop"], steps=calls, budgets=own)
    home.job("other", mcp_servers=["shop"], steps=calls)
    assert [home.run(job).code for job in ('a "b"', "other", "other")] == [3, 3, 3]
    home.cli("grant", "--job", 'a "b"', "--amount=1", "--reason=launch")
    home.write("jobs/bad.yaml", "budgets: [{limit: lots}]")
    assert len(home.bill) == 7

    found = metrics_of(home)
    assert found.value("spend", job_name='a "b"', server="shop", unit="credits") == 100
    assert found.value("spend", job_name="other") == 40
    assert found.value("spend_usd", job_name="other") == 0.4
    assert found.value("budget_limit", job_name="", server="shop", per="month") == 150
    assert found.value("budget_used", job_name="") == 140
    assert found.value("budget_left", job_name="") == 10
    assert found.value("budget_left", job_name='a "b"', unit="USD") == 2
    assert found.value("refusals_total", job_name='a "b"', reason="spend_limit") == 1
    assert found.value("refusals_total", job_name="other", reason="budget") == 2
    assert found.value("job_last_status", job_name="other", status="refused") == 1
    assert found.value("job_state", job_name="bad", state="error") == 1

    assert home.cli("recover").code == 0  # which replays the whole log a second time
    assert metrics_of(home).samples == found.samples
    StoreHarm(home, store_keys.get("store")).delete()
    assert metrics_of(home).samples == found.samples


def test_a_success_is_due_by_each_jobs_own_schedule(home, set_clock):
    def due():
        found, names = metrics_of(home), ["daily", "weekly", "failing", "unwoken"]
        return {
            name: found.value("job_success_due_timestamp_seconds", job_name=name) for name in names
        }

    home.job("daily", steps=steps(IMAGE), schedule="0 9 * * *")
    home.job("weekly", steps=steps(IMAGE), schedule="0 9 * * mon")
    home.job("failing", steps=steps(("no_such_tool", {})), schedule="0 9 * * mon")
    unwoken = home.job("unwoken", steps=steps(IMAGE), schedule="0 9 * * *")
    os.utime(unwoken, (0, at("2027-05-01T12:00Z")))
    set_clock("2027-05-03T09:00:20Z")
    assert [home.run(job, "--scheduled").code for job in ("daily", "weekly")] == [0, 0]
    assert home.run("failing", "--scheduled").end["status"] == "failed"

    set_clock("2027-05-06T12:00Z")
    expected = {
        "daily": at("2027-05-04T09:00Z") + HALF_AN_HOUR,
        "weekly": at("2027-05-10T09:00Z") + HALF_AN_HOUR,
        "failing": at("2027-05-03T09:00Z") + HALF_AN_HOUR,
        "unwoken": at("2027-05-02T09:00Z") + HALF_AN_HOUR,
    }
    assert due() == expected
    found = metrics_of(home)
    assert found.value("job_next_run_timestamp_seconds", job_name="daily") == at(
        "2027-05-07T09:00Z"
    )
    assert found.value("job_last_success_timestamp_seconds", job_name="failing") == 0
    succeeded_at = found.value("job_last_success_timestamp_seconds", job_name="weekly")
    assert at("2027-05-03T09:00Z") < succeeded_at < at("2027-05-03T09:02Z")

    home.cli("pause", "--all")
    assert due() == dict.fromkeys(expected) | {"failing": expected["failing"]}


def test_idle_and_odd_clients_hold_up_no_job_and_no_probe(home, stack):
    daemon, port = listening_daemon(home)
    idle = [
        stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=20))
        for _ in range(MAX_CONNECTIONS + 10)
    ]
    idle[-1].sendall(b"GET /metr")
    idle[-2].sendall(b"GET /" + b"x" * 20_000)
    for closed in idle[0], idle[-2]:
        with suppress(ConnectionResetError):
            assert closed.recv(1) == b""
    home.job(steps=steps(IMAGE), schedule=datetime.now(UTC).isoformat())
    wait_for(lambda: home.logged("run_finished", status="ok"))
    assert get(port, "/healthz") == (200, "ok\n")
    assert Metrics(get(port, "/metrics?a=b")[1]).value("spend", job_name="job") == 20
    assert (get(port, "/")[0], get(port, "/metrics", "POST")[0]) == (404, 405)

    home.write("config.yaml", "budgets: [")
    assert (get(port, "/metrics")[0], get(port, "/healthz")[0]) == (503, 200)
    daemon.terminate()
    assert daemon.wait(20) == 0
    news = (home.path / "serve.log").read_text()
    assert f"on 127.0.0.1, port {port}" in news
    assert "the metrics cannot be read" in news and "Traceback" not in news


@pytest.mark.slow
def test_healthz_fails_while_the_loop_is_stuck(home):
    impatient = (
        "from cron_runner.daemon import daemon; daemon.STUCK_SECONDS = 4;"
        "from cron_runner.cli import main; main()"
    )
    port, pipe = free_port(), home.path / "jobs/pipe.yaml"
    home.spawn(sys.executable, "-c", impatient, "serve", "--listen", port)
    wait_for(lambda: is_listening(port) and get(port, "/healthz")[0] == 200)
    os.mkfifo(pipe)  # reading it blocks, as on a dead network disk
    wait_for(lambda: get(port, "/healthz")[0] == 503)
    with pipe.open("w"):
        pipe.unlink()
    wait_for(lambda: get(port, "/healthz")[0] == 200)


def test_an_address_that_cannot_be_used_stops_the_daemon(home, web):
    assert home.cli("serve", "--listen=70000").code == 2
    taken = home.cli("serve", "--listen", web().address)
    assert taken.code == 1 and "cannot listen on 127.0.0.1" in taken.stderr


def test_runs_do_not_import_prometheus_client():
    modules = "cron_runner.cli.run_job, cron_runner.cli.serve, cron_runner.daemon.warm"
    probe = f"import sys, {modules}; sys.exit('prometheus_client' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0
