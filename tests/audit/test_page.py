"""What the HTML report says."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.audit.pages import entries, words
from tests.rig.home import IMAGE, steps
from tests.rig.logs import (
    adjustment_line,
    event_line,
    many_jobs,
    run_lines,
    standing,
    write_days,
)

START = datetime(2027, 1, 1, 12, tzinfo=UTC)
MIDNIGHT = datetime(2027, 1, 2, tzinfo=UTC)
RATES = {"shop": Decimal("0.01")}


def page_of(home, lines, *flags):
    (home.path / "log").write_bytes(b"\n".join(lines) + b"\n")
    return home.cli("audit", "log", "--format=html", *flags).stdout


def run(job, day, *costs, tool="t", limit=None, **fields):
    calls = [("shop", tool, cost) for cost in costs]
    return run_lines(job, f"{job}-{day}", START + timedelta(day), calls, limit, RATES, **fields)


def daily(job, costs):
    return [line for day, cost in enumerate(costs) if cost for line in run(job, day, cost)]


def test_the_smallest_of_ten_jobs_is_named_for_its_jump_with_the_tool_behind_it(home):
    page = page_of(home, many_jobs(START, jobs=10))
    [jump] = entries(page, "jumps")
    assert jump.startswith("2027-01-12 job00 spent 0.32 USD, against a usual 0.02")
    assert "firecrawl/crawl rose most, to 0.30 USD for 30 calls (usually 0 calls)" in jump
    assert 'title="2027-01-12, job00: ' in page and 'title="2027-01-12, 2 other jobs: ' in page
    assert words(page, "top-spender").startswith("Top spender job09 ")
    assert len(entries(page, "jobs")) == 10


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ([0] * 9 + [500], ["2027-01-10 other"]),
        ([400] * 9 + [800] + [400] * 9, ["2027-01-10 other"]),
        ([0] * 28 + [200, 200], ["2027-01-29 other", "2027-01-30 other"]),
        ([20, 0, 0, 0, 0, 0, 0] * 4, []),
        ([10, 10, 30, 10, 30, 10, 10, 40], []),
        (range(100, 700, 20), []),
        ([Decimal("0.01")] * 9 + [Decimal("0.5")], []),
    ],
    ids=[
        "one-off",
        "the largest doubles",
        "a new job",
        "weekly",
        "varied",
        "steady growth",
        "a trifle",
    ],
)
def test_what_counts_as_a_jump(home, other, expected):
    page = page_of(home, daily("steady", [100] * 30) + daily("other", other))
    assert [entry.split(" spent")[0] for entry in entries(page, "jumps")] == expected


def test_one_job_does_not_fill_the_list_of_jumps(home):
    lines = daily("wild", ([100] * 7 + [900]) * 8) + daily("small", [5] * 9 + [50] + [5] * 9)
    page = page_of(home, lines)
    assert "small spent 0.50 USD" in entries(page, "jumps")[1]
    assert "Showing the 6 main jumps of 9; 3 left out." in words(page)


def test_every_job_is_listed_and_each_cut_list_says_by_how_much(home):
    lines = many_jobs(START) + run("idle", 0)
    for day in range(35):
        lines += run("broken", day, 1, tool=f"t{day}", finished={"status": "failed"})
    for number in range(13):
        lines += run(f"tight{number}", 0, 2, limit=1)
    page = page_of(home, lines)
    assert len(entries(page, "jobs")) == 55 and len(entries(page, "refusals")) == 100
    assert re.findall(r"Showing the (\d+) [a-z ]+ of (\d+); (\d+) left out", page) == [
        ("30", "35", "5"),  # runs
        ("12", "14", "2"),  # causes of refusals
        ("10", "37", "27"),  # tools
        ("12", "53", "41"),  # limits
        ("100", "133", "33"),  # refusals
    ]


def test_a_budget_has_its_latest_figures_from_any_event_and_says_as_of_when(home):
    def alert(event, hours, figures, **fields):
        moment = START + timedelta(hours=hours)
        return event_line(event, moment, "b", f"{event}{hours}", **figures, **fields)

    day, month = "5 USD per day for all jobs", "100 credits per month on 'shop' for job 'a'"
    february = datetime(2027, 2, 1, tzinfo=UTC)
    lines = run("a", 1, 1, finished={"budgets": [standing(day, "4.2", MIDNIGHT + timedelta(1))]})
    lines += [
        alert("budget_warning", 1, standing(day, "4.9", MIDNIGHT)),
        alert("budget_warning", 2, standing(month, 80, february)),
        alert("limit_passed", 3, standing(month, 120, february), server="shop"),
        alert("call_refused", 4, standing("2 USD per hour for all jobs", 2, MIDNIGHT), cost=1),
        alert("call_refused", 5, standing("1 USD per run for job 'a'", 1, None), cost=1),
    ]
    page = page_of(home, lines)
    assert entries(page, "budgets") == [
        f"{month} 120% 120 of 100 credits as of 2027-01-01 15:00 · resets 2027-02-01 00:00",
        f"{day} 84% 4.20 of 5.00 USD as of 2027-01-02 12:00 · resets 2027-01-03 00:00",
        "2 USD per hour for all jobs 100% 2.00 of 2.00 USD as of 2027-01-01 16:00 · "
        "has since reset, at 2027-01-02 00:00",
    ]
    assert words(page, "top-budget") == f"Fullest budget 120% used {month}, as of 2027-01-01"


def test_a_budget_that_was_raised_is_shown_once_at_its_new_limit(home):
    for limit in 40, 400:
        budgets = [{"server": "shop", "limit": limit, "per": "month"}]
        home.job(steps=steps(*[IMAGE] * 3), budgets=budgets)
        home.run()
    [budget] = entries(home.cli("audit", "--format", "html").stdout, "budgets")
    assert budget.startswith("400 credits per month on 'shop' for job 'job' 25% 100 of 400 credits")


def test_a_real_refusal_by_a_budget_is_told_in_words(home):
    home.job(steps=steps(*[IMAGE] * 3), budgets=[{"server": "shop", "limit": 50, "per": "month"}])
    run_id = home.run().end["run_id"]
    page = home.cli("audit", "--format=html").stdout
    budget = "50 credits per month on 'shop' for job 'job'"
    assert entries(page, "refusals")[0].endswith(
        f"{run_id} job was refused shop/create_image, because it would have crossed the budget "
        f"of {budget}. It costs 20 credits, and 40 of 50 were spent."
    )
    assert entries(page, "budgets")[0].startswith(f"{budget} 80% 40 of 50 credits as of ")


def test_a_report_of_some_jobs_or_servers_says_that_it_is_a_part(home):
    lines = run("a", 0, 100) + run("b", 0, 200)
    assert not words(page_of(home, lines), "scope")
    page = page_of(home, lines, "--job=a*", "--since=2027-01-01")
    assert words(page, "h1").startswith("1.00 USD") and "part of the spend" in words(page, "title")
    assert words(page, "scope") == (
        "This is not the whole bill. It covers only the jobs that match a*, "
        "calls from 2027-01-01 00:00 UTC."
    )
    page = page_of(home, lines + run("c", 0, 9, limit=1), "--server=model")
    assert words(page, "scope").endswith("whole bill. It covers only calls to model.")
    assert not entries(page, "jobs")


def test_over_500_days_the_dates_the_bars_and_the_total_agree(home):
    page = page_of(home, daily("job", [100] * 500))
    assert "2027-01-01 to 2028-05-14 (500 days, UTC) 500.00 USD" in words(page, "header")
    bars = re.findall(r'class="day" title="(.*?): (.*?) USD"', page)
    assert bars[0] == ("2027-01-01", "7.00") and sum(Decimal(usd) for _, usd in bars) == 500
    assert "Spend per week in USD; the last bar has only 3 days" in words(page)


def test_a_torn_log_is_reported_on_the_page(home):
    lines = run("job", 0, 1, 2)
    assert not words(page_of(home, lines), "damage")
    lines[1] = lines[1][:60]
    assert entries(page_of(home, lines), "damage") == [
        "log: torn lines, skipped: 1",
        "run job-0 has a gap: 1 of its events are missing",
    ]


def test_killed_and_overspent_runs_are_marked(home):
    over = {"shop": {"spent": 150, "spend_limit": 100, "unit": "credits"}}
    passed = standing("5 USD per day for all jobs", 6, MIDNIGHT)
    lines = (
        run("fine", 0, 1) + run("killed", 1, 30)[:-2] + run("over", 2, 1, finished={"spend": over})
    )
    lines += run("noticed", 3, 1, finished={"status": "interrupted", "error": "it was killed"})
    lines += [event_line("limit_passed", START, "both", "both-0", **passed, server="shop")]
    page = page_of(home, lines)
    assert [entry[17:] for entry in entries(page, "runs")] == [
        "over-2 over overspent It spent 150 credits on shop, where its limit was 100. "
        "Its cost: 0.01 USD",
        "both-0 both overspent unfinished No end is logged: it was killed, or is still running. "
        "It took the budget of 5 USD per day for all jobs to 6 USD. Its cost: 0 USD",
        "noticed-3 noticed interrupted it was killed Its cost: 0.01 USD",
        "killed-1 killed unfinished No end is logged: it was killed, or is still running. "
        "Its cost: 0.3 USD",
    ]
    assert entries(page, "jobs")[0].endswith("1 run unfinished")


def test_a_run_that_outlasts_the_period_is_not_taken_for_killed(home):
    write_days(
        home, run_lines("job", "r1", MIDNIGHT - timedelta(seconds=1), [("shop", "t", 1)] * 3)
    )
    page = home.cli("audit", "--format=html", "--until=2027-01-01").stdout
    assert "1 run, 1 call" in words(page, "header") and not entries(page, "runs")


def test_text_from_the_logs_stays_text(home):
    text = '"><x y="\u202e'
    budgets = [standing("5 USD per day", 1, MIDNIGHT) | {"budget": text, "unit": text}]
    end = {"status": "failed", "error": text, "budgets": budgets}
    names = {"server": text, "tool": text, "item": text, "reason": text}
    lines = [event_line("call_refused", START, text, text, **names)]
    for day, cost in enumerate([1, 1, 1, 1, 9]):
        calls = [(text, text, cost)]
        start = START + timedelta(day)
        lines += run_lines(text, f"{day}{text}", start, calls, 10, unit=text, finished=end)
    page = page_of(home, lines, f"--job={text}")
    assert "<x" not in page and 'y="' not in page and "\u202e" not in page
    assert all('"><x y="\\u202e' in words(page, id) for id in ("jumps", "budgets", "runs", "scope"))


def test_damaged_values_and_empty_logs_still_give_a_page(home):
    assert "these logs hold no calls" in words(page_of(home, []), "header")
    odd = [
        standing("0 USD per day", "NaN", datetime(1, 1, 1, tzinfo=UTC)),
        standing("1e-999999 USD per day", 5, None) | {"resets_at": "0001-01-01T00:00:00+09:00"},
    ]
    odd[0]["spent"] = "NaN"
    lines = run("a", 0, 100, finished={"budgets": odd, "error": 7})
    lines += [line.replace(b"2027-01-02", b"soon") for line in run("b", 1, 200)]
    lines += [line.replace(b"2027-01-03", b"9999-12-31") for line in run("c", 2, 400)]
    lines += [adjustment_line("", "ad", START, "shop", -700, START, usd=-7)]
    page = page_of(home, lines)
    assert words(page, "h1").startswith("0 USD") and "No bar holds 2.00 USD" in words(page)
