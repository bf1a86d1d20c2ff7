"""A whole run, beside the agent frameworks."""

import sys
from functools import partial
from pathlib import Path

from tests.benchmarks.measure import in_turns, measure
from tests.rig.home import ROOT, SCRIPTS, image
from tests.rig.model import ScriptedModel

PEERS = {"openai-agents": "with_openai_agents.py", "pydantic-ai": "with_pydantic_ai.py"}
QUIET = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
}
WORKLOADS = {
    "5 calls in a row": (5, 1, 3),
    "200 calls in a row": (200, 1, 7),
    "10 turns of 50 calls": (10, 50, 3.5),
}
# Shows what the flush costs. No setting turns it off.
UNFLUSHED = """
import os, sys
from cron_runner.cli import main_run_job
del sys.argv[0]
os.fsync = lambda file: None
main_run_job()
"""


def scripted(turns, width=1, **arguments):
    script = [
        [image(prompt=f"{turn}.{n}", **arguments) for n in range(width)] for turn in range(turns)
    ]
    model = ScriptedModel([*script, "Done."])
    model.keeps_requests = False
    return model


def under_two_budgets(home, model):
    """A listed model, priced by genai-prices, and a limit on everything."""
    shop = home.vendor(spend_limit=10**6, usd_per_unit=0.001, supports_parallel_tool_calls=True)
    budgets = [{"server": "shop", "limit": 10**9, "per": "month"}, {"limit": 10**6, "per": "day"}]
    entry = {"name": "claude-sonnet-5-5", "base_url": f"{model.url}/v1", "spend_limit": 1000}
    home.config(mcp_servers={"shop": shop}, budgets=budgets, model=entry)
    home.job(mcp_servers=["shop"], max_turns=10_000)


def billed(home, calls, *command):
    """A run counts only if the server received every call."""
    home.bill_path.write_text("")
    cost = measure(home, *command)
    assert len(home.bill) == calls, f"{command} made {len(home.bill)} of {calls} calls"
    return cost


def peer_runners(home, model, calls):
    home.env |= QUIET
    server = [home.vendor()["command"], *home.vendor()["args"]]
    return {
        name: partial(
            billed,
            home,
            calls,
            ROOT / f".cache/{name}/bin/python",
            Path(__file__).parent / "peers" / script,
            f"{model.url}/v1",
            *server,
        )
        for name, script in PEERS.items()
    }


def benchmark(new_home, score):
    for name, (turns, width, goal) in WORKLOADS.items():
        home = new_home()
        with scripted(turns, width) as model:
            under_two_budgets(home, model)
            run, job = partial(billed, home, turns * width), (SCRIPTS / "run-job", "job")
            costs = in_turns(
                9,
                ours=partial(run, *job),
                bare=partial(run, sys.executable, "-c", UNFLUSHED, *job),
                **peer_runners(home, model, turns * width),
            )
        best, ours, bare = min(costs[peer].seconds for peer in PEERS), costs["ours"], costs["bare"]
        figures = ", ".join(f"{peer} {costs[peer].seconds:.2f} s" for peer in PEERS)
        score.note(name, f"run-job {ours.seconds:.2f} s, {figures}", best / ours.seconds, goal)
        score.note(f"{name}: were there no flush", f"{bare.seconds:.2f} s", best / bare.seconds)
        figures = ", ".join(f"{peer} {costs[peer].mib:.0f} MiB" for peer in PEERS)
        score.note(f"{name}: peak memory", figures, ours.mib, at_most=85, unit=" MiB")
