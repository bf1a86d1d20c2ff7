"""Every report marks a run whose agent has its own login, and an idle gate sends no notice."""

import csv
import io
import json
import re
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.rig.home import IMAGE, steps, wait_for
from tests.rig.logs import event_line, run_lines, write_days

NOTE = "tokens not metered"
START = datetime(2027, 1, 1, 12, tzinfo=UTC)
BUY = """
from cron_runner.demo.agent import ask_gate
print(ask_gate("tools/call", name="shop__create_image", arguments={})["isError"])
"""


@pytest.fixture
def notices(home, web):
    hook = web()
    home.config(notify={"urls": [hook.url.replace("http", "json")], "when": ["ok", "refused"]})
    return lambda: [each.json["message"] for each in hook.received]


@pytest.fixture
def jobs(home):
    """Both buy one picture. Only `own` has a login."""
    shop = home.vendor(usd_per_unit=0.01)
    home.job(
        "own", shop=shop, agent={"command": sys.executable, "args": ["-c", BUY], "login": True}
    )
    home.job("plain", shop=shop, steps=steps(IMAGE))
    return home


@pytest.fixture
def logs(home):
    """A job with a metered run and then an unmetered one, and a job with only an unmetered one."""
    start = {"trigger": "timer", "model": None, "limits": {}, "agent": "claude", "unmetered": True}
    end = {"status": "ok", "spend": {}, "unmetered": True}
    lines = run_lines(
        "mixed", "r1", START, [("model", "m", 2), ("shop", "t", 5)], rates={"shop": 1}
    )
    for job, run in ("mixed", "r2"), ("own", "r3"):
        lines.append(event_line("run_started", START, job, run, **start))
        lines.append(event_line("run_finished", START, job, run, seq=2, **end))
    write_days(home, lines)
    return home


def marked(text):
    """Return the names of the jobs on the lines that have the note."""
    lines = [line for line in text.splitlines() if NOTE in line]
    return re.findall(r"\b(own|plain)\b", "\n".join(lines))


def test_the_reports_of_a_run_say_that_its_tokens_were_not_metered(jobs, notices):
    total = f"Total: 0.2 USD; {NOTE}\n"
    assert total in jobs.run("own", "--log-format=console").stderr
    assert NOTE not in jobs.run("plain", "--log-format=console").stderr
    assert len(jobs.bill) == 2
    assert [total in notice for notice in notices()] == [True, False]
    assert marked(jobs.cli("runs").stdout) == ["own"]
    assert marked(jobs.cli("list").stdout) == ["own"]
    assert [job["last_spend"] for job in jobs.cli("list", "--json").json] == [
        f"20 credits; {NOTE}",
        "20 credits",
    ]
    plain, own = jobs.cli("runs", "--json").json
    assert {"agent": None, "unmetered": False}.items() <= plain.items()
    assert {"agent": "command", "unmetered": True}.items() <= own.items()
    shown = jobs.cli("show", own["run_id"]).stdout
    assert total in shown
    assert "Agent: command." in shown
    assert own.items() <= jobs.cli("show", own["run_id"], "--json").json.items()
    assert jobs.cli("audit").stdout.endswith(f"Total: 0.4 USD; {NOTE}\n")


def test_a_killed_run_that_spent_nothing_is_marked_too(home):
    home.job("own", agent={"command": "sleep", "args": ["60"], "login": True})
    process = home.start("own")
    wait_for(lambda: home.logged("run_started"))
    process.kill()
    process.wait()
    assert marked(home.cli("runs").stdout) == ["own"]
    home.cli("recover")
    assert home.cli("list", "--json").json[0]["last_spend"] == NOTE


def test_check_and_a_dry_run_say_so_beforehand(jobs):
    assert marked(jobs.cli("check").stdout) == ["own"]
    assert jobs.cli("check", "--json").json["unmetered"] == ["own"]
    assert NOTE in jobs.run("own", "--dry-run").stdout
    assert NOTE not in jobs.run("plain", "--dry-run").stdout
    assert jobs.run("own", "--dry-run", "--json").json["unmetered"] is True


def test_the_audit_counts_unmetered_runs_and_never_shows_them_as_free(logs):
    rows = logs.cli("audit", "--json").json
    assert {(row["job"], row["server"]): row["unmetered_runs"] for row in rows} == {
        ("mixed", "model"): 1,
        ("mixed", "shop"): 0,
        ("own", "model"): 1,
    }
    assert [row["usd"] for row in rows] == [Decimal(2), Decimal(5), None]
    text = logs.cli("audit", "--by=run", "--server=model", "--format=csv").stdout
    by_run = {row["run"]: row["unmetered_runs"] for row in csv.DictReader(io.StringIO(text))}
    assert by_run == {"r1": "0", "r2": "1", "r3": "1"}
    table = logs.cli("audit").stdout
    assert re.search(r"mixed +model +2 +USD +\(part\) 2 ", table)
    assert re.search(r"own +model +not metered ", table)
    page = logs.cli("audit", "--format=html").stdout
    assert f"<b>2 runs</b> with {NOTE}" in page


@pytest.mark.parametrize("scope", ["--server=shop", "--since=2027-01-02"])
def test_an_audit_that_leaves_those_tokens_out_has_no_note(logs, scope):
    assert "metered" not in logs.cli("audit", scope).stdout
    assert "metered" not in logs.cli("audit", scope, "--format=html").stdout


@pytest.mark.parametrize(
    ("tool", "limit", "count"),
    [("get_status", 100, 0), ("create_image", 100, 1), ("create_image", 10, 1)],
    ids=["free", "paid", "refused"],
)
def test_a_gate_run_sends_a_notice_only_if_it_paid_or_went_wrong(home, notices, tool, limit, count):
    home.job(shop=home.vendor(spend_limit=limit))
    gate = home.start("gate", "job", program="cron-runner", stdin=subprocess.PIPE)
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": f"shop__{tool}"}}
    print(json.dumps(call), file=gate.stdin, flush=True)
    assert "result" in json.loads(gate.stdout.readline())
    home.finish(gate)
    assert len(notices()) == count
