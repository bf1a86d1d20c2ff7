"""The commands around a run: setting up, checking and listing."""

import json
import subprocess
import sys

import jsonschema
import pytest
import yaml

from tests.rig.home import IMAGE, ROOT, SCRIPTS, steps


def test_init_writes_a_home_whose_demo_buys_five_pictures(home):
    assert home.cli("init", home.path).code == 0
    demo = (home.path / "jobs/demo.yaml").read_text()
    assert demo.endswith((ROOT / "jobs/demo.yaml").read_text())
    home.write(
        "jobs/demo.yaml",
        demo.replace("    spend_limit", "    env: {DEMO_BILL: bill}\n    spend_limit"),
    )
    home.cli("init", home.path)
    run = home.run("demo")
    assert run.code == 3
    assert (home.path / "work/demo/bill").read_text().split() == ["20"] * 5
    assert "No model drove this run" in run.stdout
    pictures = {path.read_bytes() for path in home.folder(run).glob("files/*.png")}
    assert len(pictures) == 5 and all(each.startswith(b"\x89PNG") for each in pictures)


def test_the_editors_schema_takes_the_example_jobs_and_rejects_a_typo(home):
    home.cli("init", home.path)
    schema = json.loads((home.path / ".schemas/job.json").read_text())
    for path in ROOT.glob("jobs/*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"mcp_servers": {"a": {"spend_limt": 5}}}, schema)


def test_check_gives_each_jobs_worst_case(home):
    home.config(model="ollama/m", mcp_servers={"shop": home.vendor()})
    home.job("hourly", mcp_servers=["shop"], schedule="@hourly")
    home.job("open", mcp_servers={"shop": {"spend_limit": 0}}, schedule="@daily")
    home.job(
        "capped",
        mcp_servers=["shop"],
        schedule="@hourly",
        budgets=[{"server": "shop", "limit": 150, "per": "day"}],
    )
    home.job("fixed", mcp_servers=["shop"], steps=steps(IMAGE), schedule="0 9 * * mon")
    cases = home.cli("check", "--json").json["worst_cases"]
    per_run = {each["job"]: each["per_run"] for each in cases}
    per_month = {each["job"]: each["per_month"] for each in cases}
    assert per_run == {"hourly": 100, "open": None, "capped": 100, "fixed": 20}
    assert per_month == {"hourly": 74400, "open": None, "capped": 4650, "fixed": 100}
    assert home.cli("check").stdout.count("unbounded") == 2


def test_check_gives_every_error_and_only_warns_of_what_no_job_needs(home):
    home.config(mcp_servers={"unused": {"command": "sh", "env": {"K": "${UNSET}"}}})
    home.job(steps=steps(IMAGE))
    fine = home.cli("check")
    assert fine.code == 0 and "Warning" in fine.stderr and "UNSET" in fine.stderr
    home.config(mcp_servers={"unused": {"command": "sh", "spend_limt": 1}})
    home.job("a", steps=steps(IMAGE), max_turns="many"), home.job("b", mcp_servers=["nope"])
    broken = home.cli("check")
    assert broken.code == 2
    assert broken.stderr.count("Error: ") == 4


def test_a_dry_run_shows_what_the_gate_would_do_and_spends_nothing(home, scripted):
    costs = {
        "create_image": 20,
        "animate": 500,
        "crawl": {"credits": 1, "times": {"argument": "limit"}},
        "search": 30,
    }
    shop = home.vendor(tool_costs=costs, trust="untrusted", approve=["animate", "crawl"])
    model = scripted("Never said.")
    home.job(
        model=model.entry(), shop=shop, budgets=[{"server": "shop", "limit": 25, "per": "day"}]
    )
    tools = home.run("job", "--dry-run", "--json").json["tools"]
    assert [each["gate"] for each in tools] == [
        "refused: untrusted",
        "refused: spend_limit",
        "refused: unpriced without limit",
        "refused: budget",
        "allowed",
        "allowed",
    ]
    assert "Limit on shop: 100 credits" in home.run("job", "--dry-run").stdout
    assert home.bill == []
    assert home.events == []
    assert model.requests == []
    home.run()
    *offered, _read_result = model.requests[0]["tools"]
    sent = [len(json.dumps(tool, separators=(",", ":"))) for tool in offered]
    assert [each["definition_bytes"] for each in tools] == sent


def test_list_and_next_tell_when_jobs_run(home):
    home.job(steps=steps(IMAGE), schedule="30 2 * * *", timezone="Europe/Berlin")
    home.run()
    [row] = home.cli("list", "--json").json
    assert row["schedule"] == "At 02:30 every day (Europe/Berlin)"
    assert row["last_status"] == "ok"
    assert row["last_spend"] == "20 credits"
    assert "At 02:30 every day" in home.cli("list").stdout
    times = home.cli("next", "job", "--from", "2027-03-27T12:00", "--count", "2").stdout
    assert times == "2027-03-28T03:00:00+02:00\n2027-03-29T02:30:00+02:00\n"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("run-job jbo", "did you mean `job`"),
        ("run-job job --spend-limit shop", "SERVER=AMOUNT"),
        ("run-job job --spend-limit shoo=5", "no server 'shoo'"),
        ("run-job --continue ffff", "no run to continue"),
        ("cron-runner next job", "has no `schedule`"),
        ("cron-runner audit --since whenever", "write a date"),
        ("cron-runner audit --by colour", "write some of"),
        ("cron-runner show ffff", "fits no run"),
        ("cron-runner pause --all --home /nonexistent", "has no jobs folder"),
    ],
)
def test_a_wrong_command_line_gets_a_remedy(home, command, said):
    home.job(steps=steps(IMAGE))
    program, *arguments = command.split()
    outcome = home.finish(home.start(*arguments, program=program))
    assert outcome.code == 2
    assert home.bill == []
    assert said in outcome.stderr


@pytest.mark.parametrize(
    "command",
    [
        "run-job --help",
        "cron-runner --help",
        "run-job job --scheduled",
        "cron-runner check",
        "cron-runner audit",
        "cron-runner list",
    ],
)
def test_a_command_that_needs_no_server_never_imports_mcp(home, command):
    home.job(steps=steps(IMAGE), schedule="2001-01-01")
    program, *arguments = command.split()
    trace = home.finish(
        home.spawn(
            sys.executable,
            "-X",
            "importtime",
            SCRIPTS / program,
            *arguments,
            stderr=subprocess.PIPE,
        )
    ).stderr
    imported = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "click" in imported and "mcp" not in imported


def test_the_shell_completes_commands_and_jobs(home):
    home.job("nightly", steps=steps(IMAGE))
    assert "_run_job_completion" in home.cli("completion", "bash").stdout
    home.env |= {
        "_RUN_JOB_COMPLETE": "bash_complete",
        "COMP_WORDS": "run-job ni",
        "COMP_CWORD": "1",
    }
    assert home.run().stdout == "plain,nightly\n"
    assert "version 0." in home.cli("--version").stdout
