"""Budgets, prices from arguments, and what the vendor reports."""

from datetime import UTC, datetime

import pytest

from tests.rig.home import IMAGE, image, steps, wait_for
from tests.rig.needs import need
from tests.rig.postgres import Postgres, find_programs

CRAWL = {"credits": 1, "times": {"argument": "limit", "default": 10000}}


def under_budget(home, limit=100, per="month", **keys):
    budgets = [{"server": "shop", "limit": limit, "per": per}]
    home.config(mcp_servers={"shop": home.vendor()}, budgets=budgets, **keys)


def test_eight_processes_under_one_budget_buy_exactly_five(home, scripted, store_keys):
    under_budget(home, per="day", model=scripted([IMAGE] * 10, "Done.").entry(), **store_keys)
    for number in range(8):
        home.job(f"job{number}", mcp_servers={"shop": {"supports_parallel_tool_calls": True}})
    runs = [home.finish(process) for process in [home.start(f"job{n}") for n in range(8)]]
    assert len(home.bill) == 5
    assert {run.code for run in runs} == {3}
    refusals = home.logged("call_refused", reason="budget")
    assert refusals
    for refusal in refusals:
        assert refusal["spent"] == 100
        assert refusal["spend_limit"] == 100
        assert datetime.fromisoformat(refusal["resets_at"]) > datetime.now(UTC)
    assert len(home.logged("budget_warning")) == 1


def test_a_budget_counts_earlier_spend_and_a_jobs_own_does_not_replace_it(home, store_keys):
    home.config(mcp_servers={"shop": home.vendor()}, **store_keys)
    home.job("earlier", mcp_servers=["shop"], steps=steps(IMAGE, IMAGE))
    home.run("earlier")
    under_budget(home, **store_keys)
    home.job(
        mcp_servers=["shop"],
        steps=steps(*[IMAGE] * 5),
        budgets=[{"server": "shop", "limit": 999, "per": "week"}],
    )
    assert home.run("job", "--spend-limit", "shop=0").code == 3
    assert len(home.bill) == 5
    shared, own = home.cli("budgets", "--json").json
    assert shared.items() >= {"job": None, "used": 100, "left": 0}.items()
    assert own.items() >= {"job": "job", "used": 60, "left": 939}.items()
    assert "100 credits per month on 'shop' for all jobs" in home.cli("budgets").stdout


def test_a_usd_budget_counts_spend_from_before_the_server_had_a_usd_value(home):
    home.job(steps=steps(IMAGE, IMAGE))
    home.run()
    home.job(
        shop=home.vendor(usd_per_unit=0.05),
        steps=steps(IMAGE, IMAGE),
        budgets=[{"limit": 3, "per": "month"}],
    )
    [refusal] = home.run().named("call_refused")
    assert len(home.bill) == 3
    assert refusal["cost"] == 1
    assert refusal["spent"] == 3
    assert refusal["unit"] == "USD"


def test_calls_run_again_when_the_day_ends_in_the_configs_zone(home, set_clock):
    under_budget(home, limit=40, per="day", timezone="Asia/Tokyo")
    home.job(mcp_servers=["shop"], steps=steps(*[IMAGE] * 3))
    for moment, sent in (
        ("2027-05-01T08:00+09", 2),
        ("2027-05-01T23:58+09", 2),
        ("2027-05-02T00:00:01+09", 4),
    ):
        set_clock(moment)
        assert home.run().code == 3
        assert len(home.bill) == sent
    assert home.logged("call_refused")[0]["resets_at"] == "2027-05-02T00:00:00+09:00"


@pytest.mark.slow
def test_a_job_that_spends_and_fails_every_minute_is_stopped_and_then_paused(home, set_clock, web):
    hook, failing = web(), steps(("animate", {}), ("animate", {}), ("animate", {"fault": "error"}))
    under_budget(home, limit=300, per="day", notify={"urls": [f"json://{hook.address}"]})
    home.job(mcp_servers=["shop"], steps=failing, schedule="* * * * *")

    def wake(minute):
        set_clock(f"2027-05-01T03:{minute:02}:01Z")
        return home.run("job", "--scheduled").code

    assert [wake(minute) for minute in range(4)] == [1, 1, 1, 75]
    assert home.cli("list", "--json").json[0]["state"] == "paused"
    home.cli("unpause", "job")
    assert wake(4) == 3
    assert wake(5) == 3
    assert len(home.bill) == 10
    topics = sorted(each.json["title"].removeprefix("cron-runner: job: ") for each in hook.received)
    assert topics == ["budget warning", "failed", "job paused", "refused"]


def test_a_crawl_with_no_limit_is_priced_at_the_vendors_default_unless_one_is_forced(home):
    home.job(shop=home.vendor(tool_costs={"crawl": CRAWL}), steps=steps(("crawl", {"url": "u"})))
    [refusal] = home.run().named("call_refused")
    assert home.bill == []
    assert refusal["cost"] == 10000
    assert refusal["pricing"] == "1 × 10000 for limit 10000"
    shop = home.vendor(tool_costs={"crawl": CRAWL, "*": 5}, arguments={"crawl": {"limit": 20}})
    home.job(shop=shop, steps=steps(("crawl", {"url": "u"}), ("crawl", {"limit": 500}), IMAGE))
    assert [each["cost"] for each in home.run().named("call_charged")] == [20, 20, 5]
    assert [each["arguments"].get("limit") for each in home.bill] == [20, 20, None]


@pytest.mark.parametrize(
    ("is_final", "spent"), [(False, 35 + 20 + 35 + 35), (True, 35 + 5 + 35 + 35)]
)
def test_the_audit_sets_declared_reported_and_taken_side_by_side(home, is_final, spent):
    def reporting(used, taken, **more):
        return image(
            true_cost=taken,
            result={"content": [], "structuredContent": {"meta": {"used": used}}} | more,
        )

    cost = {"credits": 20, "reported": "meta.used", "reported_final": is_final}
    shop = home.vendor(
        tool_costs={"create_image": cost, "*": 1},
        spend_limit=200,
        balance={"tool": "check_balance", "field": "balance"},
    )
    home.job(
        shop=shop,
        steps=steps(
            reporting(35, 35), reporting("5", 5), reporting(-3, 7), reporting(1, 1, isError=True)
        ),
    )
    assert home.run().end["spend"]["shop"]["spent"] == spent
    [row] = home.cli("audit", "--json").json
    assert row["spent"] == spent
    assert row["declared"] == 125
    assert row["reported"] == 40
    assert row["balance_taken"] == 48
    assert home.cli("audit").stdout.splitlines()[-1].split() == [
        "shop",
        "credits",
        "125",
        "40",
        str(spent),
        "48",
    ]


@pytest.mark.slow
def test_no_paid_call_is_sent_while_postgres_is_down(home):
    need(find_programs(), "PostgreSQL")
    with Postgres() as postgres:
        under_budget(home, store=postgres.new_database())
        home.job(mcp_servers=["shop"], steps=steps(home.held_call(), IMAGE), schedule="every 1s")
        process = home.start("job", "--scheduled")
        wait_for(lambda: home.bill)
        postgres.stop()
        home.release()
        stopped, never_started = home.finish(process), home.run("job", "--scheduled")
        assert stopped.code == 1
        assert never_started.code == 1
        assert len(home.bill) == 1
        assert "PostgreSQL" in stopped.end["error"] and "hunter2" not in never_started.stderr
        postgres.start()
        home.job(mcp_servers=["shop"], steps=steps(*[IMAGE] * 5))
        assert home.run().code == 3
        assert len(home.bill) == 5
    assert len(home.logged("run_finished")) == len(home.logged("run_started")) == 3
