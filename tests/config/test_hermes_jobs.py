"""`cron-runner import hermes`."""

import os

import pytest

from cron_runner.config.home import Home

PROMPT = 'Fill in {{ name }} and {% this %}.\n  Say "yes": # now \n\x85 ünï 😀'


def record(name, **keys):
    usual = {"id": f"id-{name}", "name": name, "prompt": "Go.", "model": "null", "skills": []}
    usual |= {"schedule": {"kind": "cron", "expr": "0 9 * * 1"}, "repeat": {"times": None}}
    return usual | {"enabled": True, "deliver": "local", "last_status": "ok"} | keys


@pytest.fixture
def imported(home):
    """Imports the records, sees that `check` passes, and returns the report by job."""
    home.config(model="ollama/m", mcp_servers={"shop": home.vendor(), "notes": {"command": "sh"}})

    def run(*records):
        home.write("hermes/cron/jobs.json", {"jobs": records})
        rows = home.cli("import", "hermes", home.path / "hermes", "--json").json
        assert home.cli("check", "--json").json["errors"] == []
        return {row["job"]: row for row in rows}

    return run


def test_jobs_are_written_switched_off_with_all_that_can_be_carried(home, imported):
    home.write("hermes/config.yaml", {"timezone": "Asia/Tokyo", "model": {"provider": "ollama"}})
    rows = imported(
        record("Weekly Brief", prompt=PROMPT, model="big", enabled_toolsets=["mcp-shop"]),
        record("poll", schedule={"kind": "interval", "minutes": 90}, context_from=["id-once"]),
        record("once", schedule={"kind": "once", "run_at": "2031-01-01T09:00:00+02:00"}),
        record("alone", prompt="One. \n  Two.", enabled_toolsets=["no_mcp"]),
    )
    assert all(row["not_carried"] == [] for row in rows.values())
    jobs = {job.name: job for job in Home(home.path).jobs()}
    assert not any(job.entry.enabled for job in jobs.values())
    brief = jobs["weekly-brief"]
    assert (brief.entry.prompt, str(brief.written_schedule)) == (PROMPT, "0 9 * * 1 Asia/Tokyo")
    assert brief.node["model"].data() == {"name": "big", "provider": "ollama"}
    assert brief.node["mcp_servers"].data() == ["shop"]
    assert jobs["alone"].path.read_text().endswith("prompt: |-\n  One. \n    Two.\n")
    assert jobs["alone"].node["mcp_servers"].data() == []
    assert (jobs["poll"].entry.schedule, jobs["poll"].entry.context_from) == (
        "every 90m",
        ("once",),
    )
    assert str(jobs["once"].written_schedule) == "2031-01-01T07:00:00+00:00"


def test_what_is_not_carried_is_listed_and_the_rest_passes_check(home, imported):
    lost = {
        "schedule": {"kind": "cron", "expr": "0 9 L * *"},
        "repeat": {"times": 3},
        "model": "nobody/unknown",
        "context_from": ["id-script"],
        "enabled_toolsets": ["web", "mcp-gone"],
        "skills": ["a\nenabled: true"],
        "deliver": "telegram",
        "new_key": 1,
    }
    rows = imported(record("odd", **lost), record("script", no_agent=True, script="a.sh"))
    assert {note.split()[0] for note in rows["odd"]["not_carried"]} == lost.keys()
    assert (rows["script"]["outcome"], os.listdir(home.path / "jobs")) == ("skipped", ["odd.yaml"])
    assert Home(home.path).job("odd").node["mcp_servers"].data() == []


def test_names_are_safe_and_no_file_is_overwritten(home, imported):
    mine = home.write("jobs/mine.yml", "prompt: Mine.")
    names = ["../../config", "a b", "A/B", "日報", "-x" * 200, "mine"]
    rows = imported(*(record(name, id="7f") for name in names))
    assert list(rows) == ["config", "a-b", "a-b-2", "hermes-7f", "x-" * 24 + "x", "mine"]
    assert (mine.read_text(), len(os.listdir(mine.parent))) == ("prompt: Mine.", 6)
    edited = home.write("jobs/a-b.yaml", "prompt: Edited.")
    again = home.cli("import", "hermes", home.path / "hermes/cron/jobs.json")
    assert "Jobs: 6. Written: 0." in again.stdout and edited.read_text() == "prompt: Edited."


def test_check_points_to_the_import_until_it_is_done(home):
    home.config(model="ollama/m")
    home.write("cron/jobs.json", {"jobs": [record("brief")]})
    [warning] = home.cli("check", "--json").json["warnings"]
    assert f"cron-runner import hermes {home.path}/cron/jobs.json" in warning
    home.cli("import", "hermes", home.path)
    assert home.cli("check", "--json").json["warnings"] == []


def test_a_folder_with_no_jobs_is_an_error(home):
    outcome = home.cli("import", "hermes", home.path)
    assert outcome.code == 2 and "has no cron/jobs.json" in outcome.stderr
