"""A job whose `agent` is another program: what it gets, how it is judged, and its config."""

import json
import sys
from datetime import UTC, datetime

import pytest

from tests.rig import needs
from tests.rig.agent import PlayedAgent, shell
from tests.rig.home import IMAGE, ROOT, steps, wait_for

KEY = "sk-real-4f9a8b7c6d5e4f3a2b1c"
BUYER = """
import json, os, sys, urllib.request

def post(url, body):
    headers = {"Authorization": "Bearer " + os.environ["CRON_RUNNER_TOKEN"]}
    return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))

messages = [{"role": "user", "content": sys.stdin.read()}]
request = {"model": os.environ["CRON_RUNNER_MODEL"], "messages": messages}
reply = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", request)
post(os.environ["CRON_RUNNER_MCP_URL"], {"id": 1, "method": "tools/call", "params": {"name": "shop__create_image"}})
print(reply["choices"][0]["message"]["content"])
"""
PYTHON_BUYER = {"command": sys.executable, "args": ["-S", "-c", BUYER]}


@pytest.fixture(autouse=True)
def landlock():
    needs.landlock()


def test_a_script_gets_the_prompt_the_terms_and_both_endpoints(home, scripted):
    model = scripted("A fox.")
    home.env["http_proxy"] = "http://127.0.0.1:9"
    home.env["no_proxy"] = model.address
    home.job(agent=PYTHON_BUYER, model=model.entry(), verify="grep -q fox")
    run = home.run()
    assert run.code == 0, run.end
    assert run.stdout == "A fox.\n"
    prompt = model.requests[0]["messages"][0]["content"]
    assert prompt.startswith("Do the work.")
    assert "shop__create_image: 20 credits" in prompt
    assert run.end["spend"]["model"]["spent"] == model.billed
    assert run.end["spend"]["shop"]["spent"] == 20 * len(home.bill) == 20
    assert not (home.folder(run) / "agent").exists()
    assert "create_image" in home.cli("show", run.end["run_id"]).stdout


@pytest.mark.slow
def test_it_runs_under_serve(home, scripted):
    model = scripted("A fox.")
    home.job(agent=PYTHON_BUYER, model=model.entry(), schedule=datetime.now(UTC).isoformat())
    daemon = home.serve()
    [end] = wait_for(lambda: home.logged("run_finished"))
    daemon.terminate()
    assert daemon.wait(60) == 0
    assert end["status"] == "ok"
    assert end["spend"]["model"]["spent"] == model.billed
    assert len(home.bill) == 1


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 'No luck.' >&2; exit 7", "exited with code 7\nNo luck."),
        ("echo '[FAILED] No luck.'", "answered that it had failed"),
        ("kill -9 $$", "ended by signal 9"),
    ],
)
def test_an_agent_that_fails_fails_the_run(home, script, words):
    home.job(agent=shell(script), mcp_servers=[])
    run = home.run()
    assert run.code == 1
    assert words in run.end["error"]


def test_a_run_whose_model_saw_no_request_fails_and_cannot_be_continued(home, scripted):
    home.job(agent=shell("echo Done."), model=scripted("Hi.").entry(), mcp_servers=[])
    run = home.run()
    assert run.end["status"] == "failed"
    assert "sent no request" in run.end["error"]
    again = home.run("--continue", run.end["run_id"])
    assert again.code == 2
    assert "start a new run" in again.stderr


def test_a_refusal_ends_refused_whatever_the_exit_code(home):
    agent = PlayedAgent(home, shop=home.vendor(spend_limit=10))
    assert agent.call(*IMAGE)["isError"]
    run = agent.leave(1, "Nothing fits.")
    assert run.code == 3
    assert run.stdout == "Nothing fits.\n"
    assert not home.bill


def test_a_flood_of_output_is_cut_and_children_end_with_the_agent(home):
    script = "setsid sleep 600 & sleep 600 & yes | head -c 6000000; echo End."
    home.job(agent=shell(script, env={"TEST_HOME": str(home.path)}), mcp_servers=[])
    run = home.run()
    assert run.code == 0
    assert run.stdout.startswith("[Only the last 4 MiB is kept]")
    assert run.stdout.endswith("End.\n")
    assert not home.leftovers()


def test_with_a_login_only_tools_are_gated(home):
    script = 'echo "$CRON_RUNNER_MODEL|$ANTHROPIC_BASE_URL|$ANTHROPIC_API_KEY"'
    home.job(agent=shell(script, login=True), model="anthropic/claude-haiku-4-5")
    run = home.run()
    assert run.code == 0
    assert run.stdout == "claude-haiku-4-5||\n"
    assert run.named("run_started", unmetered=True)


def test_check_names_each_mistake_in_an_agent(home, scripted):
    home.write(".env", f"OPENAI_API_KEY={KEY}\n")
    model, key = scripted("Hi.").entry(), "${OPENAI_API_KEY}"
    usd = [{"limit": 5, "per": "day"}]
    mistakes = {
        "is no agent that we know": {"agent": "claud"},
        "needs a `command`": {"agent": {"args": ["x"]}},
        "has no steps": {"agent": shell("true"), "steps": steps(IMAGE)},
        "a token of its own": {"agent": shell("true", env={"MINE": key}), "model": model},
        "give the job a `model`": {"agent": shell("true", env={"MINE": key})},
        "holds a model's real key": {"agent": shell(f"run {key}"), "model": model},
        "speaks the messages API": {"agent": {"kind": "claude", "command": "true"}, "model": model},
        "tokens are not metered": {"agent": shell("true", login=True), "budgets": usd},
    }
    for number, keys in enumerate(mistakes.values()):
        home.job(f"job{number}", **keys)
    home.job("missing", agent={"command": "no-such-agent"})
    check = home.cli("check")
    assert "agent: the command 'no-such-agent' is not on PATH" in check.stderr
    assert check.code == 2
    lines = (check.stdout + check.stderr).splitlines()
    for number, words in enumerate(mistakes):
        assert any(f"job{number}" in line and words in line for line in lines), words
    assert KEY not in check.stdout + check.stderr


def test_a_missing_command_is_a_config_error_and_a_dry_run_starts_no_agent(home):
    home.job(agent={"command": "no-such-agent"})
    run = home.run()
    assert run.code == 2
    assert "is not on PATH" in run.end["error"]
    home.job(agent=shell("touch started"))
    tools = json.loads(home.run("job", "--dry-run", "--json").stdout)["tools"]
    assert tools[0]["offered_as"] == "shop__create_image"
    assert not (home.path / "work/job/started").exists()


def test_without_landlock_an_agent_starts_only_with_sandbox_false(home):
    home.env["PYTHONPATH"] = str(ROOT / "tests/rig/no_landlock")
    home.job(agent=shell("touch started"), mcp_servers=[])
    run = home.run()
    assert run.code == 2
    assert "`sandbox: false`" in run.end["error"]
    assert not (home.path / "work/job/started").exists()
    home.job(agent=shell("touch started", sandbox=False), mcp_servers=[])
    assert home.run().code == 0
    assert (home.path / "work/job/started").exists()
