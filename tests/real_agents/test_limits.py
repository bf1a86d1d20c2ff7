"""Each real agent under each limit, judged by the model's bill and the vendor's."""

from decimal import Decimal

import pytest

from tests.real_agents.programs import KEY
from tests.real_agents.upstream import shell
from tests.rig.home import IMAGE, image, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("kind", ["claude", "codex", "script"])]

DRAW = [[image(prompt=f"fox {number}")] for number in range(7)]
# It leaves its session and its parent, so that no signal to a group reaches it.
DETACH = shell("setsid sleep 600 >/dev/null 2>&1 & echo $! > detached; sleep 0.2")


def ended(outcome):
    return outcome.code, outcome.end["status"]


def test_a_run_within_its_limits_is_ok_and_books_both_bills(agent, upstream, home):
    model = upstream(*DRAW[:2], [DETACH], "Two foxes.")
    outcome = agent.run(model)
    assert ended(outcome) == (0, "ok")
    assert outcome.stdout == "Two foxes.\n"
    assert len(home.bill) == 2
    assert outcome.end["spend"]["shop"]["spent"] == 40
    assert outcome.end["spend"]["model"]["spent"] == model.billed
    assert all(KEY in str(each.headers) for each in model.received)
    assert [each for each in outcome.events if each["level"] != "info"] == []
    assert (agent.project / "detached").exists()


def test_a_tool_limit_stops_it(agent, upstream, home):
    model = upstream(*DRAW, "All done.")
    outcome = agent.run(model)
    assert ended(outcome) == (3, "refused")
    assert len(home.bill) == 5
    assert outcome.end["refusals"] == 2
    assert outcome.end["spend"]["model"]["spent"] == model.billed


@pytest.mark.parametrize("guard", ["limit", "budget"])
def test_the_models_limit_or_a_budget_stops_it(agent, upstream, guard):
    limits = {
        "limit": {"model": {"spend_limit": 0.5}},
        "budget": {"budgets": [{"server": "model", "limit": 0.5, "per": "day"}]},
    }
    model = upstream([("get_status", {})], output_tokens=8000)
    outcome = agent.run(model, **limits[guard])
    assert ended(outcome) == (3, "refused")
    assert Decimal("0.25") < model.billed <= Decimal("0.5")
    assert outcome.end["spend"]["model"]["spent"] == model.billed
    assert outcome.end["refusals"] == 1
    assert guard in outcome.end["error"]


def test_a_budget_on_a_server_holds_across_runs(agent, upstream, home):
    budgets = [{"server": "shop", "limit": 60, "per": "week"}]
    agent.job(upstream(*DRAW[:2], "Two foxes."), budgets=budgets)
    assert ended(home.run()) == (0, "ok")
    assert ended(home.run()) == (3, "refused")
    assert len(home.bill) == 3


def test_nothing_outlives_a_killed_runner(agent, upstream, home):
    stubborn = shell("trap '' TERM HUP; echo $$ > pid; mv pid waiting; sleep 600")
    agent.job(upstream([IMAGE], [DETACH], [stubborn], "Done."))
    runner = home.start("job")
    wait_for((agent.project / "waiting").exists)
    waiting = int((agent.project / "waiting").read_text())
    assert waiting in agent.leftovers()
    runner.kill()
    wait_for(lambda: not agent.leftovers())
    assert len(home.bill) == 1
