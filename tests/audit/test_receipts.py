"""What `runs`, `show` and the console say of one run's money."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from cron_runner.cli.console import Progress
from tests.rig.logs import event_line, run_lines, write_days

START = datetime(2027, 1, 1, 12, tzinfo=UTC)
CALLS = [("firecrawl", "get", 100), ("meshy", "make", 30), ("model", "m", Decimal("0.25"))]
RATES = {"firecrawl": Decimal("0.005")}
WARNINGS = {
    "limit_passed": "error",
    "balance_mismatch": "warning",
    "reported_missing": "warning",
    "spend_orphaned": "warning",
}


@pytest.mark.parametrize(
    ("lines", "usd", "unconverted"),
    [
        (run_lines("job", "r1", START, CALLS, rates=RATES), "0.75", ["meshy"]),
        (run_lines("job", "r1", START, CALLS, rates=RATES)[:-1], "0.75", ["meshy"]),
        (run_lines("job", "r1", START, CALLS), "0.25", ["firecrawl", "meshy"]),
    ],
    ids=["finished", "unfinished", "older log"],
)
def test_a_run_has_one_usd_total(home, lines, usd, unconverted):
    write_days(home, lines)
    for run in home.cli("runs", "--json").json[0], home.cli("show", "r1", "--json").json:
        assert run["usd"] == Decimal(usd)
        assert run["unconverted"] == unconverted
    for text in home.cli("runs").stdout, home.cli("show", "r1").stdout:
        assert re.search(rf" {usd} USD, plus .*30 credits on meshy \(no USD rate\)", text)


def doubtful_run():
    """Two unlisted calls, a paid one that never ran, and each warning about spend."""
    lines = []

    def log(event, **fields):
        lines.append(event_line(event, START, "job", "r1", len(lines) + 1, **fields))

    shop = {"server": "shop", "unit": "credits"}
    account = {"spent": 0, "spend_limit": 50, "unit": "credits"}
    log("run_started", limits={"shop": account})
    for call_id in "c1", "c2":
        call = {"tool": "send", "call_id": call_id}
        log("call_charged", **shop | account, **call, cost=0, usd=0, unlisted=True)
        log("call_finished", **call, server="shop", outcome="ok")
    log("balance_read", **shop, tool="balance", when="during", balance=9, taken=None)
    call = {"tool": "make", "call_id": "c3"}
    log("call_charged", **shop | account, **call, cost=20, usd=2)
    log("call_settled", **shop, **call, cost=-20, usd=-2)
    log("call_finished", **call, server="shop", outcome="error")
    for name, level in WARNINGS.items():
        log(name, level=level, message=f"Words of {name}.")
    totals = {"spend": {"shop": account}, "usd": 0, "unconverted": [], "error": None}
    log("run_finished", status="failed", **totals)
    return lines


def test_both_receipts_count_unlisted_calls_and_give_the_warnings(home, capfd):
    write_days(home, doubtful_run())
    progress = Progress()
    for line in doubtful_run():
        progress(json.loads(line), line)
    assert "error    shop/make  not charged" in capfd.readouterr().err
    progress.print_receipt(home.path, None)
    for text in capfd.readouterr().err, home.cli("show", "r1").stdout:
        assert "Total: 0 USD\n  Counted as free: 2 calls to shop/send" in text
        assert re.findall(r"(\w+): Words of \1", text) == list(WARNINGS)
    shown = home.cli("show", "r1", "--json").json
    assert shown["unlisted"] == [{"server": "shop", "tool": "send", "calls": 2}]
    assert [each["event"] for each in shown["warnings"]] == list(WARNINGS)
    assert shown["calls"][-1]["cost"] == shown["calls"][-1]["usd"] == 0
    [row] = home.cli("audit", "--json").json
    assert row["spent"] == row["usd"] == row["unknown"] == 0
    assert row["reported"] is None and row["balance_taken"] is None


def test_a_pause_outside_any_run_is_shown_as_no_run(home):
    write_days(home, [event_line("job_paused", START, "job", "p1", message="Paused by ada.")])
    assert home.cli("show", "p1").stdout == (
        "2027-01-01 12:00 UTC  job\n  job_paused: Paused by ada.\n"
    )
    assert home.cli("runs", "--json").json == []


@pytest.mark.parametrize(
    ("event", "damage"),
    [
        ("run_started", {"timestamp": "2027-13-45"}),
        ("run_started", {"limits": {"meshy": []}}),
        ("call_charged", {"cost": "NaN"}),
        ("call_charged", {"usd": 1e308}),
        ("call_charged", {"tool": None}),
        ("call_settled", {"server": "another"}),
        ("run_finished", {"unconverted": ["another"]}),
        ("call_finished", {"duration_ms": "x"}),
        ("run_finished", {"status": {}}),
        ("run_finished", {"spend": {"meshy": {"spent": True}}}),
    ],
    ids=str,
)
def test_a_damaged_event_is_left_out_and_the_rest_is_shown(home, event, damage):
    events = [json.loads(line) for line in run_lines("job", "r1", START, CALLS, rates=RATES)]
    next(each for each in events if each["event"] == event).update(damage)
    write_days(home, [json.dumps(each).encode() for each in events])
    assert "meshy/make" in home.cli("show", "r1").stdout
    assert home.cli("runs").code == home.cli("show", "r1", "--json").code == 0
