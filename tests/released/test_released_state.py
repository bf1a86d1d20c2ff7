"""State that release 0.1.0 wrote opens whole. `make.py` tells what is in it."""

from contextlib import closing
from decimal import Decimal

import pytest

from tests.released import saved
from tests.released.saved import released_totals, totals
from tests.rig.home import Home

pytestmark = pytest.mark.slow

NOW = "2027-05-03T03:01Z"
"""Still on time for the slot of 03:00, so that only its claim keeps it from running again."""
NEXT_SLOT = "2027-05-03T04:00Z"
SKIPPED = 75
HOURLY = 28
"""Credits for a run of `hourly`: an image at 20, and a crawl priced at 5 that reports 8."""
IN_MAY = HOURLY + 40 + 40
"""With two images each for `batch` and `painter`. April has one more run of `hourly`."""


@pytest.fixture
def models(scripted):
    return {"talker": scripted(saved.ANSWER), "painter": scripted(*saved.PAINTER_SCRIPT)}


@pytest.fixture
def without_store(home, store_keys, models, set_clock):
    """Restores all but the store, and gives the name of the saved state."""
    name = "postgres" if store_keys else "sqlite"
    saved.configure(home, store_keys, **models)
    saved.restore_files(name, home)
    set_clock(NOW)
    return name


@pytest.fixture
def with_store(home, store_keys, without_store):
    saved.restore_store(without_store, home, store_keys)
    return without_store


def run_id(home, job):
    return home.logged("run_started", job=job)[0]["run_id"]


def bought(home):
    return [each["arguments"].get("prompt", each["tool"]) for each in home.bill]


def budgets(home):
    return {row["unit"]: row["used"] for row in home.cli("budgets", "--json").json}


def plus(used, credits, usd=0):
    return {"credits": used["credits"] + credits, "USD": used["USD"] + Decimal(credits) / 100 + usd}


def test_old_spend_is_counted_once_before_and_after_a_run(home, with_store, set_clock):
    before = totals(home)
    assert before == released_totals(with_store)
    assert before["budgets"]["credits"] == IN_MAY
    assert before["audit"]["shop"] == IN_MAY + HOURLY
    set_clock(NEXT_SLOT)
    assert home.run("hourly", "--scheduled").code == 0
    assert totals(home) == {
        "budgets": plus(before["budgets"], HOURLY),
        "audit": before["audit"] | {"shop": IN_MAY + 2 * HOURLY},
    }


def test_old_runs_are_listed_and_shown(home, with_store):
    jobs = {row["job"]: row for row in home.cli("list", "--json").json}
    assert jobs["batch"]["last_status"] == "refused"
    assert jobs["batch"]["last_run"] == run_id(home, "batch")
    assert jobs["resting"]["state"] == "paused"
    runs = home.cli("runs", "--json").json
    assert [run["job"] for run in runs] == ["painter", "hourly", "scout", "batch", "hourly"]
    receipt = home.cli("show", run_id(home, "scout"), "--json").json
    assert receipt["answer"] == saved.ANSWER


def test_the_pause_and_the_claimed_slot_hold(home, with_store):
    assert home.run("hourly", "--scheduled").code == SKIPPED
    assert "paused" in home.run("resting").end["error"]
    assert home.bill == []


def test_stopped_runs_continue_and_buy_nothing_twice(home, with_store, models):
    painter = home.run("--continue", run_id(home, "painter"))
    assert bought(home) == ["animate"]
    assert [each["reason"] for each in painter.named("call_refused")] == ["duplicate"]
    assert painter.end["spend"]["shop"]["spent"] == 70
    assert painter.stdout.strip() == "Painted."
    assert home.logged("run_finished", run_id=run_id(home, "painter"), status="interrupted")

    batch = home.run("--continue", run_id(home, "batch"), "--spend-limit", "shop=80")
    assert bought(home) == ["animate", "page 3", "page 4"]
    assert batch.end["status"] == "ok"
    assert batch.end["spend"]["shop"]["spent"] == 80
    before = released_totals(with_store)["budgets"]
    assert budgets(home) == plus(before, credits=30 + 40, usd=models["painter"].billed)


def test_an_old_answer_joins_a_new_prompt(home, with_store, models):
    assert home.run("digest").code == 0
    [request] = models["talker"].received
    assert saved.ANSWER in request.body.decode()


def test_with_no_store_the_old_logs_give_the_same_budgets(home, without_store):
    assert budgets(home) == released_totals(without_store)["budgets"]


def test_with_no_store_the_old_logs_keep_the_slot_claimed(home, without_store):
    assert home.run("hourly", "--scheduled").code == SKIPPED
    assert home.bill == []


@pytest.mark.parametrize("store", ["kept", "emptied"])
def test_hosts_that_shared_a_store_are_each_counted_once(
    home, tmp_path, stack, postgres, models, set_clock, store
):
    store_keys = {"store": postgres.new_database()}
    second = stack.enter_context(closing(Home(tmp_path / "second")))
    second.env = home.env | {"CRON_RUNNER_HOME": str(second.path)}
    set_clock(NOW)
    if store == "kept":
        saved.restore_store("second_host", second, store_keys)
    for name, host in ("postgres", home), ("second_host", second):
        saved.configure(host, store_keys, **models)
        saved.restore_files(name, host)
        assert host.run("hourly").code == 0
    before = released_totals("second_host")["budgets"]
    assert before["credits"] == IN_MAY + HOURLY
    assert budgets(home) == budgets(second) == plus(before, 2 * HOURLY)
