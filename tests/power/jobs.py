"""The guest's two jobs, which take turns: boot N runs slot N, and the next boot checks it."""

from datetime import UTC, datetime, timedelta

from tests.rig.model import PRICE

HOME = "/srv/home"
PAYLOAD = "/mnt"
BILL_PORT = "/dev/ttyS1"
REPORT_PORT = "/dev/ttyS2"

FIRST_SLOT = datetime(2027, 5, 1, tzinfo=UTC)
SLOT_LENGTH = timedelta(hours=6)
MAX_CUTS = 120
"""So that every slot falls in one month of the budgets."""

CREDITS = 3
TOOLS = [f"extra_{number}" for number in range(8)]
TURNS = [[(tool, {"text": f"turn {turn}"}) for tool in TOOLS] for turn in range(8)]
CALLS = [call for turn in TURNS for call in turn]


def job_of(slot):
    return "parallel" if slot % 2 else "steps"


def start_of(slot):
    return FIRST_SLOT + slot * SLOT_LENGTH


def settings(model_url):
    """The files of the home, by name."""
    shop = {
        "command": "/usr/bin/python3",
        "args": ["-S", f"{PAYLOAD}/tests/rig/vendor.py", BILL_PORT, f"--extra-tools={len(TOOLS)}"],
        "tool_costs": dict.fromkeys(TOOLS, CREDITS),
        "supports_parallel_tool_calls": True,
    }
    budgets = [{"server": name, "limit": 100_000, "per": "month"} for name in ("shop", "model")]
    steps = [{"tool": f"shop/{tool}", "arguments": arguments} for tool, arguments in CALLS]
    model = {"name": "scripted", "base_url": f"{model_url}/v1", "price": PRICE}
    never_pause = {"pause_after": 0}  # each cut counts as a run that spent and then failed
    return {
        "config.yaml": {"timezone": "UTC", "mcp_servers": {"shop": shop}, "budgets": budgets},
        "jobs/steps.yaml": {"schedule": "0 0,12 * * *", "steps": steps, **never_pause},
        "jobs/parallel.yaml": {
            "schedule": "0 6,18 * * *",
            "prompt": "Go.",
            "model": model,
            **never_pause,
        },
    }
