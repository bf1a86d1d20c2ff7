from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cron_runner.spend.budgets import Budget
from cron_runner.spend.terms import MODEL, Terms
from cron_runner.store import charges, runs
from cron_runner.store.charges import Charges, Row
from cron_runner.store.database import Store
from cron_runner.store.engine import StoreError
from tests.rig.home import wait_for

NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)
TERMS = {
    "shop": Terms("shop", "credits", usd_per_unit=Decimal("0.008")),
    MODEL: Terms(MODEL, "USD", usd_per_unit=Decimal(1)),
}
BUDGETS = [Budget(Decimal(1), "day"), Budget(Decimal(1), "hour", server="shop", job="a")]


@pytest.fixture
def store(tmp_path, store_keys):
    with closing(Store(tmp_path, store_keys.get("store", ""))) as opened:
        yield opened


def charges_of(store, chain=""):
    return Charges(store, lambda job, server: TERMS[server].usd_per_unit, chain)


def row(number, job, server, cost, kind="charge", at=NOON, run_id="r"):
    """Odd rows have no USD value, as if their server had no rate then."""
    usd = None if number % 2 else TERMS[server].in_usd(cost)
    return Row(at, kind, job, server, cost, usd, run_id, number)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"),
            st.sampled_from(list(TERMS)),
            st.decimals(-5, 50, places=6),
            st.sampled_from([-800, -1, 0, 59, 60]),
        ),
        min_size=10,
        max_size=24,
    )
)
def test_a_tally_is_the_sum_of_its_periods_rows_however_often_they_are_added(store, entries):
    store.run("DELETE FROM tallies"), store.run("DELETE FROM charges")
    rows, expected = [], [0, 0]
    for number, (job, server, cost, minutes) in enumerate(entries):
        rows.append(row(number, job, server, cost, at=NOON + timedelta(minutes=minutes)))
        charges.add(store, rows[-3:])
        expected[0] += cost * TERMS[server].usd_per_unit * (minutes > -720)
        expected[1] += cost * ((job, server) == ("a", "shop") and 0 <= minutes < 60)
        standings = [charges_of(store).standing(budget, NOON, save=True) for budget in BUDGETS]
        assert [each.spent for each in standings] == expected
    assert store.rows("SELECT 1 FROM tallies")


def test_another_runs_open_hold_is_spent_but_not_settled(store):
    runs.begin(store, "theirs", "a", None, NOON)
    store.show_alive("theirs")
    ours = charges_of(store, "ours")
    charges.add(store, [row(2, "a", MODEL, Decimal("0.9"), run_id="theirs")])
    assert ours.standing(BUDGETS[0], NOON).spent == Decimal("0.9")
    assert ours.settled(BUDGETS[0], NOON).spent == 0
    charges.add(store, [row(4, "a", MODEL, Decimal("-0.8"), "settlement", run_id="theirs")])
    assert ours.settled(BUDGETS[0], NOON).spent == Decimal("0.1")


def test_the_hold_of_a_run_whose_host_died_is_spent_and_no_longer_waited_for(tmp_path, postgres):
    url = postgres.new_database()
    with closing(Store(tmp_path, url)) as store:
        with closing(Store(tmp_path, url)) as theirs:
            runs.begin(theirs, "theirs", "a", None, NOON)
            theirs.show_alive("theirs")
            charges.add(theirs, [row(2, "a", MODEL, Decimal("0.9"), run_id="theirs")])
            assert charges_of(store).held_by_others(BUDGETS[0], NOON) == Decimal("0.9")
        wait_for(lambda: not charges_of(store).held_by_others(BUDGETS[0], NOON))
        assert charges_of(store).settled(BUDGETS[0], NOON).spent == Decimal("0.9")


def test_a_store_from_a_newer_release_is_left_alone(store):
    store.run("UPDATE cron_runner SET format_version = 3")
    store.close()
    with pytest.raises(StoreError, match="has format 3"):
        store.rows("SELECT 1")
