"""Runs at a usual size and at ten times that, and a charge with a long history behind it."""

import os
import time
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from statistics import median

from cron_runner.config.home import Home
from cron_runner.entry import open_state
from cron_runner.log.writer import open_log
from cron_runner.spend.budgets import Budget
from cron_runner.spend.terms import Terms
from cron_runner.store.charges import Charges
from tests.benchmarks.measure import in_turns
from tests.benchmarks.runs import billed, scripted
from tests.rig.home import SCRIPTS

SHAPES = {
    "20 servers, against 2": ({"servers": 2}, {"servers": 20}),
    "1,000 tools, against 100": ({"tools": 100}, {"tools": 1000}),
    "2,000 turns, against 200": ({"turns": 200}, {"turns": 2000}),
    "Five 10 MB results, against 1 MB": ({"size": 10**6}, {"size": 10**7}),
    "Five 10 MB images, against 1 MB": ({"image_bytes": 10**6}, {"image_bytes": 10**7}),
    "200 calls over HTTP, against 20": ({"turns": 20, "http": True}, {"turns": 200, "http": True}),
    "200 turns on Responses, against 20": (
        {"turns": 20, "api": "responses"},
        {"turns": 200, "api": "responses"},
    ),
    "200 turns on Messages, against 20": (
        {"turns": 20, "api": "messages"},
        {"turns": 200, "api": "messages"},
    ),
}


def run_of(home, servers=1, tools=0, turns=5, http=False, api="chat", **arguments):
    with scripted(turns, **arguments) as model:
        shop = (home.http_vendor if http else home.vendor)(
            f"--extra-tools={tools}", spend_limit=10**6
        )
        entries = {f"shop{number}": shop for number in range(servers)}
        home.job(
            model=model.entry(api=api, spend_limit=10**5), mcp_servers=entries, max_turns=10_000
        )
        return in_turns(1, it=partial(billed, home, turns, SCRIPTS / "run-job", "job"))["it"]


def charge_times(home, earlier):
    """Seconds for a new budget's first charge, and for a later run's median and first charges."""
    terms, now = Terms("shop", "credits", usd_per_unit=Decimal("0.01")), datetime.now(UTC)
    budgets = Budget(Decimal(10**9), "month", server="shop"), Budget(Decimal(10**9), "day")

    def one_run(state):
        totals, seconds = Charges(state.store, lambda *_: terms.usd_per_unit), []
        log = open_log(state.logs, "job", os.urandom(8).hex(), state.secrets, lambda *_: None)
        for _ in range(500):
            started = time.perf_counter()
            with state.replay.transaction():
                standings = (totals.standing(each, now, save=True) for each in budgets)
                assert all(each.fits(Decimal(1), terms) for each in standings)
                log.info("call_charged", server="shop", cost=1, usd=terms.usd_per_unit)
            seconds.append(time.perf_counter() - started)
        return seconds

    with open_state(Home(home.path)) as state:
        state.store.run(
            "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?) "
            "INSERT INTO charges (at, kind, job, chain, server, cost, usd) "
            "SELECT ?, 'charge', 'job', n / 10, 'shop', '1', '0.01' FROM numbers",
            *(earlier, now.timestamp()),
        )
        first, later = one_run(state), one_run(state)
    return first[0], median(later), later[0]


def benchmark(new_home, score):
    (_, empty, _), (once, full, first) = (
        charge_times(new_home(), 1),
        charge_times(new_home(), 10**6),
    )
    figures = (
        f"{full * 1e6:.0f} µs, against {empty * 1e6:.0f} µs; a run's first {first * 1e6:.0f} µs"
    )
    score.note("A charge after a million others, against none", figures, full / empty, at_most=2)
    score.note("Two new budgets count that million, once", f"{once:.1f} s")
    for name, shapes in SHAPES.items():
        small, large = (run_of(new_home(), **shape) for shape in shapes)
        figures = f"{large.seconds:.2f} s and {large.mib:.0f} MiB, against {small.seconds:.2f} s and {small.mib:.0f} MiB"
        score.note(name, figures, large.seconds / small.seconds)
