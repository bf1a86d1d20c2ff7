"""One USD total, credits kept apart, and adjustments and grants, in each form of the audit."""

import csv
import io
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.rig.logs import adjustment_line, grant_line, run_lines, write_days

START = datetime(2027, 1, 1, 12, tzinfo=UTC)
MONTH_END = datetime(2027, 1, 31, 23, 30, tzinfo=UTC)
RATES = {"firecrawl": Decimal("0.005"), "local": 0}


def pick(rows, *keys):
    return [{key: row[key] for key in keys} for row in rows]


@pytest.fixture
def vendors(home):
    """firecrawl got its rate between the runs, meshy has none, and local is exempt."""
    calls = [("firecrawl", "get", 100), ("meshy", "get", 30), ("model", "m", Decimal("0.25"))]
    older = run_lines("job", "r1", START, calls)
    newer = run_lines("job", "r2", START, [*calls, ("local", "get", 7)], rates=RATES)
    write_days(home, older + newer)
    return home


@pytest.fixture
def adjusted(home):
    """A price typo on the month's first day is taken back on its last."""
    lines = run_lines("job", "r1", START, [("firecrawl", "get", 2000)], rates=RATES)
    lines += [
        adjustment_line("", "ad", MONTH_END, "firecrawl", -1800, START, usd=-9, reason="=<typo>"),
        grant_line("", "gr", MONTH_END, None, 200),
    ]
    write_days(home, lines)
    return home


@pytest.mark.parametrize("by", ["job", "day", "tool", "server"])
def test_any_grouping_keeps_credits_apart_and_adds_usd_up(vendors, by):
    rows = vendors.cli("audit", "--by", by, "--json").json
    credits = {row["server"]: row for row in rows if row["unit"] == "credits"}
    assert {server: row["spent"] for server, row in credits.items()} == {
        "firecrawl": 200,
        "local": 7,
        "meshy": 60,
    }
    assert pick(credits.values(), "usd", "unconverted", "unconverted_spent") == [
        {"usd": Decimal("0.5"), "unconverted": ["firecrawl"], "unconverted_spent": 100},
        {"usd": 0, "unconverted": [], "unconverted_spent": 0},
        {"usd": None, "unconverted": ["meshy"], "unconverted_spent": 60},
    ]
    assert sum(row["usd"] or 0 for row in rows) == 1


def test_the_table_and_the_page_name_what_the_total_leaves_out(vendors):
    table = vendors.cli("audit", "--by=job").stdout
    assert re.search(r"200 +credits on firecrawl +\(part\) 0.5 ", table)
    assert table.endswith(
        "Total: 1 USD, plus 100 credits on firecrawl and 60 credits on meshy (no USD rate)\n"
    )
    page = vendors.cli("audit", "--format=html").stdout
    assert re.findall(r"<(?:h1|b)>(.*?) ?<", page)[:3] == [
        "1.00 USD",
        "+ 100 credits",
        "+ 60 credits",
    ]
    assert re.findall(r'title="2027-01-01, job: (.*?)"', page) == [
        "1.00 USD",
        "100 credits on firecrawl",
        "60 credits on meshy",
    ]


def test_a_named_unit_adds_up_across_servers_and_new_columns_come_last(home):
    write_days(home, run_lines("job", "r1", START, [("a", "t", 1), ("b", "t", 2)], unit="pages"))
    text = home.cli("audit", "--by=job", "--format=csv").stdout
    assert text.startswith("job,unit,spent,calls,refusals,unknown,declared,reported,balance_taken,")
    assert pick(csv.DictReader(io.StringIO(text)), "spent", "server", "usd", "unconverted") == [
        {"spent": "3", "server": "", "usd": "", "unconverted": "a b"}
    ]


def test_an_adjustment_counts_on_the_day_that_it_corrects_and_as_no_call_or_run(adjusted):
    rows = adjusted.cli("audit", "--by=day", "--until=2027-01-01", "--json").json
    assert pick(rows, "day", "spent", "usd", "calls", "unknown") == [
        {"day": "2027-01-01", "spent": 200, "usd": 1, "calls": 1, "unknown": 0}
    ]
    assert adjusted.cli("audit", "--since=2027-01-02", "--json").json == []
    assert pick(adjusted.cli("audit", "--by=run", "--json").json, "run", "spent") == [
        {"run": "", "spent": -1800},
        {"run": "r1", "spent": 2000},
    ]
    assert [run["run_id"] for run in adjusted.cli("runs", "--json").json] == ["r1"]


def test_adjustments_and_grants_are_listed_in_every_form(adjusted):
    listed = adjusted.cli("audit", "--adjustments", "--json").json
    assert pick(listed, "kind", "server", "amount", "usd", "by") == [
        {"kind": "adjustment", "server": "firecrawl", "amount": -1800, "usd": -9, "by": "ada"},
        {"kind": "grant", "server": None, "amount": 200, "usd": None, "by": "bo"},
    ]
    assert ",ada,'=<typo>\n" in adjusted.cli("audit", "--adjustments", "--format=csv").stdout
    adjustment = (
        "2027-01-31 23:30 UTC  adjustment by ada, id ad\n"
        "  -1800 credits on firecrawl, counted on 2027-01-01: =<typo>\n"
    )
    grant = "2027-01-31 23:30 UTC  grant by bo, id gr\n  200 USD: launch week\n"
    assert adjusted.cli("audit").stdout.endswith(f"Total: 1 USD\n\n{adjustment}{grant}")
    assert adjusted.cli("show", "ad").stdout == adjustment
    assert adjusted.cli("show", "gr").stdout == grant


def test_the_page_lists_an_adjustment_and_draws_the_day_as_adjusted(adjusted):
    page = adjusted.cli("audit", "--format=html").stdout
    assert "=&lt;typo&gt;" in page and "launch week" in page
    assert re.findall(r'class="rule".*?<small>(.*?)<', page) == ["0", "0.5", "1"]
    assert re.findall(r'<i style="height: (.*?);', page) == ["100.00%"]


def test_a_servers_own_tool_named_adjustment_is_an_ordinary_call(home):
    write_days(home, run_lines("job", "r1", START, [("model", "adjustment", 1)]))
    assert home.cli("audit", "--adjustments").stdout == "No adjustments or grants.\n"
