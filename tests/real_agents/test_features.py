"""What each program does in its own way: subagents, thinking, code mode, search and images."""

import base64
import json
from decimal import Decimal

import pytest

from tests.real_agents.upstream import SUBTASK, shell
from tests.rig.home import IMAGE, Home, image, wait_for

pytestmark = pytest.mark.slow
claude = pytest.mark.parametrize("kind", ["claude"])
codex = pytest.mark.parametrize("kind", ["codex"])
both = pytest.mark.parametrize("kind", ["claude", "codex"])

CODE_MODE = {"name": "openai/gpt-6.3-astra"}
FIND_TOOL = "const draw = tools[ALL_TOOLS.find(t => t.name.endsWith('create_image')).name];"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


@codex
def test_many_calls_from_one_script_keep_to_the_limit(agent, upstream, home):
    script = "await Promise.all([...Array(20).keys()].map(n => draw({prompt: `fox ${n}`})))"
    model = upstream([("exec", FIND_TOOL + script)], "Done.")
    outcome = agent.run(model, model=CODE_MODE)
    assert model.requests[0]["input"][0]["type"] == "additional_tools"
    assert len(home.bill) == 5
    assert outcome.end["status"] == "refused"
    assert outcome.end["spend"]["model"]["spent"] == model.billed


@codex
def test_a_call_in_flight_when_codex_exits_is_settled(agent, upstream, home):
    _, arguments = home.held_call()
    script = f'// @exec: {{"yield_time_ms": 100}}\n{FIND_TOOL} await draw({json.dumps(arguments)})'
    sent = shell(f"until [ -s {home.bill_path} ]; do sleep 0.05; done")
    agent.job(upstream([("exec", script)], [sent], "Done."), model=CODE_MODE)
    runner = home.start("job")
    wait_for(lambda: home.bill and not list(home.path.glob("state/runs/*/agent/*")))
    home.release()
    outcome = home.finish(runner)
    assert outcome.end["status"] == "ok"
    assert outcome.end["spend"]["shop"]["spent"] == 20
    assert len(outcome.named("call_finished", server="shop", outcome="ok")) == 1


@claude
def test_a_thinking_budget_shrinks_with_the_cap(agent, upstream):
    model = upstream([IMAGE], "Done.")
    outcome = agent.run(model, model={"name": "anthropic/claude-haiku-4-5", "spend_limit": 0.6})
    assert outcome.end["status"] == "ok"
    assert len(model.requests) == 2
    for request in model.requests:
        assert 1024 <= request["thinking"]["budget_tokens"] < request["max_tokens"] < 32000


@claude
@pytest.mark.parametrize(("calls", "status"), [(1, "ok"), (30, "refused")])
def test_parallel_subagents_share_one_limit(agent, upstream, home, calls, status):
    task = {"description": "Help", "prompt": SUBTASK, "run_in_background": False}
    subagents = [*[[("get_status", {})]] * calls, "Helped."]
    model = upstream([("Agent", task)] * 5, "Done.", subagents=subagents, output_tokens=8000)
    outcome = agent.run(model, model={"spend_limit": 3})
    assert outcome.end["status"] == status
    assert len(home.bill) >= 5
    assert outcome.end["spend"]["model"]["spent"] == model.billed
    assert (0 if status == "ok" else Decimal("2.7")) < model.billed <= 3


@both
def test_web_search_is_off_even_with_no_limit(agent, upstream):
    model = upstream("Done.")
    assert agent.run(model, model={"spend_limit": 0}).end["status"] == "ok"
    [request] = model.requests
    names = [each.get("name") or each["type"] for each in request["tools"]]
    assert names
    assert not {"WebSearch", "web_search"} & set(names)


@pytest.mark.parametrize(
    "more", [{}, {"structuredContent": {"id": "img-7"}}], ids=["plain", "data"]
)
@both
def test_the_model_sees_an_image_and_where_it_was_saved(agent, upstream, home, more):
    content = [{"type": "image", "data": PIXEL, "mimeType": "image/png"}]
    model = upstream([image(result={"content": content} | more)], "Done.")
    outcome = agent.run(model)
    assert outcome.end["status"] == "ok"
    [saved] = (home.folder(outcome) / "files").iterdir()
    assert saved.read_bytes() == base64.b64decode(PIXEL)
    last = model.requests[-1]
    result = json.dumps((last.get("messages") or last["input"])[-1])
    assert "image/png" in result and PIXEL[:11] in result
    assert str(saved) in result
    assert ("img-7" in result) == bool(more)


@both
def test_it_works_with_the_home_and_the_folder_in_their_default_places(agent, upstream, stack):
    agent.home = home = Home(agent.user_home / ".cron-runner")
    stack.callback(home.close)
    home.env = {"HOME": str(agent.user_home), "PATH": agent.path}
    folder = home.path / "work/job"
    edit = {
        "claude": ("Write", {"file_path": str(folder / "new.txt"), "content": "new\n"}),
        "codex": ("apply_patch", "*** Begin Patch\n*** Add File: new.txt\n+new\n*** End Patch\n"),
    }[agent.kind]
    model = upstream([IMAGE], [edit], [shell("cp new.txt copy.txt")], "Done.")
    outcome = agent.run(model, agent={"cwd": None})
    assert outcome.end["status"] == "ok"
    assert len(home.bill) == 1
    assert (folder / "copy.txt").read_text() == "new\n"
