"""The jobs behind the saved state, and how it moves between a home and `saved/`.

Each folder in `saved/` is one host's state folder, with the store as `store.sql` and the home's
path as a placeholder. `second_host/store.sql` is `postgres/store.sql` after that host has run too.
"""

import json
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import psycopg

from tests.rig.home import image, steps

SAVED = Path(__file__).with_name("saved")
HOME = "@HOME@"
ANSWER = "The fox is in the barn."

SLOW_IMAGE = image(prompt="slow", seconds=30)
PAINTER_SCRIPT = [image(prompt="quick"), SLOW_IMAGE], [SLOW_IMAGE, ("animate", {})], "Painted."
CRAWL = "crawl", {"result": {"content": [], "structuredContent": {"used": 8}}}
PRICES = {"create_image": 20, "animate": 30, "crawl": {"credits": 5, "reported": "used"}}


def configure(home, store_keys, *, talker, painter):
    """`talker` is a model that gives `ANSWER`, and `painter` one that plays `PAINTER_SCRIPT`."""
    home.config(
        timezone="UTC",
        keep_runs="36500d",  # a folder's age is read from the real clock's file times
        mcp_servers={"shop": home.vendor(tool_costs=PRICES, usd_per_unit=0.01)},
        budgets=[{"server": "shop", "limit": 1000, "per": "month"}, {"limit": 50, "per": "month"}],
        **store_keys,
    )
    jobs = {
        "hourly": {"steps": steps(image(prompt="hourly"), CRAWL), "schedule": "0 * * * *"},
        "batch": {
            "steps": steps(*[image(prompt=f"page {number}") for number in (1, 2, 3, 4)]),
            "mcp_servers": {"shop": {"spend_limit": 50}},
        },
        "resting": {"steps": steps(image(prompt="resting"))},
        "scout": {"prompt": "Find the fox.", "model": talker.entry()},
        "digest": {"prompt": "Sum up.", "model": talker.entry(), "context_from": "scout"},
        "painter": {"prompt": "Paint the fox.", "model": painter.entry()},
    }
    for name, keys in jobs.items():
        home.write(f"jobs/{name}.yaml", keys)


def totals(home):
    """What `budgets` and `audit` say, by unit and by server."""
    budgets = home.cli("budgets", "--json")
    assert budgets.code == 0, budgets.stderr
    return {
        "budgets": {row["unit"]: row["used"] for row in budgets.json},
        "audit": {
            row["server"]: row["spent"] for row in home.cli("audit", "--by=server", "--json").json
        },
    }


def released_totals(name):
    """What `totals` gave when the state was saved."""
    text = (SAVED / f"{name}.json").read_text()
    return json.loads(text, parse_float=Decimal)


def restore_files(name, home):
    """All but the store."""
    for path in (SAVED / name).rglob("*"):
        if path.is_file() and path.name != "store.sql":
            content = path.read_text().replace(HOME, str(home.path))
            home.write(f"state/{path.relative_to(SAVED / name)}", content)


def restore_store(name, home, store_keys):
    sql = (SAVED / name / "store.sql").read_text()
    if store_keys:
        with psycopg.connect(store_keys["store"]) as connection:
            connection.execute(sql)
    else:
        with closing(sqlite3.connect(home.path / "state/store.sqlite")) as connection:
            connection.executescript(f"PRAGMA journal_mode = WAL; {sql}")
