from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cron_runner.spend.budgets import Budget
from cron_runner.spend.terms import MODEL, Terms
from cron_runner.store import runs
from cron_runner.store.charges import Charges
from cron_runner.store.database import Store
from cron_runner.store.engine import StoreError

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


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"),
            st.sampled_from(list(TERMS)),
            st.decimals(-5, 50, places=6),
            st.sampled_from([-800, -1, 0, 59, 60]),
            st.booleans(),
        ),
        max_size=12,
    )
)
def test_a_tally_is_the_sum_of_its_periods_rows_whoever_wrote_them(store, rows):
    store.run("DELETE FROM tallies"), store.run("DELETE FROM charges")
    reader, expected = Charges(store, TERMS), [0, 0]
    for job, server, cost, minutes, starts_anew in rows:
        Charges(store, {}).add(
            "charge", NOON + timedelta(minutes=minutes), job, TERMS[server], cost
        )
        expected[0] += cost * TERMS[server].usd_per_unit * (minutes > -720)
        expected[1] += cost * ((job, server) == ("a", "shop") and 0 <= minutes < 60)
        if starts_anew:
            reader.save_tallies(NOON)
            reader = Charges(store, TERMS)
        assert [reader.standing(budget, NOON).spent for budget in BUDGETS] == expected


def test_another_runs_open_hold_is_spent_but_not_settled(store):
    runs.begin(store, "theirs", "a", None, NOON)
    theirs, ours = Charges(store, TERMS, "theirs"), Charges(store, TERMS, "ours")
    theirs.add("charge", NOON, "a", TERMS[MODEL], Decimal("0.9"))
    assert (ours.standing(BUDGETS[0], NOON).spent, ours.settled(BUDGETS[0], NOON)) == (
        Decimal("0.9"),
        0,
    )
    theirs.add("settlement", NOON, "a", TERMS[MODEL], Decimal("-0.8"))
    assert ours.settled(BUDGETS[0], NOON) == Decimal("0.1")


def test_a_store_from_a_newer_release_is_left_alone(store):
    store.run("UPDATE cron_runner SET format_version = 2")
    store.close()
    with pytest.raises(StoreError, match="has format 2"):
        store.rows("SELECT 1")
