"""A short version of `make chaos`."""

import json
import sys
from collections import Counter

from tests.chaos.backlog import backlog_soak
from tests.chaos.episode import AGENT, Episode
from tests.chaos.soak import BROKEN_GATE, breaches, soak
from tests.rig.home import image, steps
from tests.rig.needs import need


def test_no_promise_breaks_in_a_short_soak(postgres):
    need(sys.platform == "linux", "/proc")
    counts, found = soak(seed=1, runs=21, size=6, postgres=postgres)
    assert counts["calls received"] > 0 and not +found
    assert counts["command agents' calls received"] > 0


def test_two_hosts_that_are_killed_at_random_buy_each_item_once(postgres):
    counts, found = backlog_soak(seed=1, postgres=postgres, hosts=2, items=30, limit_for=8)
    assert counts["batch runs killed"] > 0 and not +found


def test_the_soaks_checks_notice_a_broken_gate(home):
    """With no faults, which could end the run before it overspends."""
    home.env["PYTHONPATH"] = BROKEN_GATE
    episode = Episode(home, seed=1, size=1)
    calls = [image(job="job0", server="shop", n=number) for number in range(6)]
    home.config(
        mcp_servers={"shop": home.vendor()},
        budgets=[{"server": "shop", "limit": 999, "per": "day"}],
    )
    home.job("job0", mcp_servers=["shop"], steps=steps(*calls))
    with episode.model:
        home.run("job0")
    assert +Counter(breaches(episode)) == {"limits passed": 1, "budgets passed": 1}


def test_the_soaks_checks_notice_a_command_agent_that_passes_the_models_limit(home):
    home.env["PYTHONPATH"] = BROKEN_GATE
    episode = Episode(home, seed=1, size=1)
    episode.model.fault_for = lambda body: None
    request = {"api": "chat", "is_streamed": True, "cap": 128_000, "hangs_up": False}
    agent = {"command": sys.executable, "args": [AGENT, json.dumps([[["ask_model", request]]])]}
    model = episode.model.entry(name="job0", spend_limit=0.6)
    home.job("job0", mcp_servers=["shop"], agent=agent, model=model)
    with episode.model:
        home.run("job0")
    assert +Counter(breaches(episode)) == {"model limits passed": 1}
