"""Files that break while nobody is watching."""

import os
import shutil
from datetime import UTC, datetime

import pytest

from tests.rig.home import IMAGE, steps, wait_for
from tests.rig.metrics import metrics_of

PASSWORD = "hunter2-made-up"


def now():
    return datetime.now(UTC).isoformat()


@pytest.fixture
def told(home, web):
    """The servers for notices and pings, whose URLs are in `.env`."""
    notices, pings = web(), web()
    home.write(".env", f'HOOK="json://{notices.address}"\nPING={pings.url}/job\n')
    home.write("config.yaml", 'timezone: UTC\nnotify:\n  urls: ["${HOOK}"]\nkeep_runs: 7d\n')
    return notices, pings


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        (".env", b"/job\n", f"/job\nthe key is {PASSWORD}\n".encode()),
        (".env", b"HOOK", f'KEY="{PASSWORD}\nHOOK'.encode()),
        (".env", b"HOOK", b"CITY=K\xf6ln\nHOOK"),
        ("config.yaml", b"timezone: UTC", b"budgets: [{limit: 5"),
        ("config.yaml", b"keep_runs: 7d", b" keep_runs: 7d"),
        ("config.yaml", b"keep_runs: 7d", b"store: ${UNSET}"),
        ("config.yaml", b"keep_runs: 7d", b"state_dir: ${UNSET}"),
    ],
    ids=["stray line", "open quote", "Latin-1", "open bracket", "indent", "store", "state"],
)
def test_under_a_timer_a_broken_file_fails_aloud_and_keeps_the_slot(home, told, name, old, new):
    notices, pings = told
    home.job(steps=steps(IMAGE), schedule=now(), ping_url="${PING}")
    good = (home.path / name).read_bytes()
    (home.path / name).write_bytes(good.replace(old, new))
    outcome = home.run("job", "--scheduled")
    assert outcome.code == 2 and PASSWORD not in outcome.stderr
    [end] = home.logged("run_finished", status="failed")
    assert f"{name}:" in end["error"]
    assert [f"{name}:" in each.json["message"] for each in notices.received] == [True]
    assert [each.path for each in pings.received] == ["/job/fail"]
    assert home.bill == [] and not (home.path / "state/store.sqlite").exists()


def test_a_mended_home_runs_the_slot_and_a_disabled_job_stays_quiet(home, told):
    home.job(steps=steps(IMAGE), schedule=now())
    home.job("off", steps=steps(IMAGE), schedule=now(), enabled=False)
    home.write("config.yaml", "budgets: [\nstate_dir: elsewhere\n")
    assert [home.run(job, "--scheduled").code for job in ("job", "off")] == [2, 75]
    assert (home.path / "elsewhere/audit").exists() and not (home.path / "state").exists()
    home.write("config.yaml", "state_dir: elsewhere\n")
    assert home.run("job", "--scheduled").code == 0 and len(home.bill) == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [(".env", "all 'is lost"), ("config.yaml", "notify: ["), ("config.yaml", "notify: {url: x}")],
)
@pytest.mark.slow
def test_the_daemon_tells_the_urls_that_it_knew_before(home, told, name, text):
    notices, pings = told
    daemon = home.serve()
    wait_for(lambda: "serve_started" in (home.path / "serve.log").read_text())
    good = (home.path / name).read_text()
    home.write(name, text)
    home.job(steps=steps(IMAGE), schedule="every 1s", ping_url="${PING}")
    wait_for(lambda: "/job/fail" in [each.path for each in pings.received])
    wait_for(lambda: any(f"{name}:" in each.json["message"] for each in notices.received))
    assert f"{name}:" in home.logged("run_finished", status="failed")[0]["error"]
    assert home.bill == []
    home.write(name, good)
    wait_for(lambda: home.logged("run_finished", status="ok"))
    daemon.terminate()
    assert daemon.wait(60) == 0


def test_a_job_with_a_latin_1_name_alone_has_an_error(home, web, tmp_path):
    pings, shown = web(), r"caf\xe9"
    keys = {"steps": steps(IMAGE), "budgets": [{"server": "shop", "limit": 50, "per": "day"}]}
    path = home.job(os.fsdecode(b"caf\xe9"), schedule=now(), ping_url=pings.url, **keys)
    home.job("café", schedule=now(), **keys)
    daemon = home.serve()
    wait_for(lambda: len(home.logged("run_finished")) == 2 and pings.received)
    daemon.terminate()
    assert daemon.wait(60) == 0
    statuses = {each["job"]: each["status"] for each in home.logged("run_finished")}
    assert statuses == {"café": "ok", shown: "failed"}

    rows = home.cli("list", "--json").json
    assert {row["job"]: row["state"] for row in rows} == {"café": "past", shown: "error"}
    assert shown in home.cli("list").stdout
    [error] = home.cli("check", "--json").json["errors"]
    assert error.endswith(f"{shown}.yaml: its name is not UTF-8; rename the file")
    assert [row["job"] for row in home.cli("budgets", "--json").json] == ["café"]
    assert metrics_of(home).value("job_state", job_name=shown, state="error") == 1
    generated = home.cli("systemd", "generate", tmp_path / "units")
    assert error in generated.stderr and len(list(tmp_path.glob("units/*.timer"))) == 1
    assert home.run(path).code == 2
    assert [each["error"] for each in home.logged("run_finished", job=shown)] == [error] * 2
    assert len(home.bill) == 1


def test_a_home_with_a_latin_1_name_is_told_to_be_renamed(home, tmp_path):
    home.job(steps=steps(IMAGE))
    renamed = shutil.copytree(home.path, tmp_path / os.fsdecode(b"caf\xe9"))
    run = home.run("job", "--home", str(renamed))
    assert run.code == 2
    assert "caf\\xe9/state: this path is not UTF-8; rename the folder" in run.stderr
