from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from cron_runner.spend.json_values import amount_at
from cron_runner.spend.prices import By, Plus, Price, Times, Unpriced
from cron_runner.spend.spelling import is_near_miss

RULE = Price(
    Decimal(1),
    Decimal(3),
    by=By("depth", {"basic": Decimal(1), "2": Decimal(2)}),
    plus=(Plus("options.formats", "json", Decimal(4)),),
    times=Times("limit", per=Decimal(5), default=Decimal(100)),
)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from(["1e999999999", "sNaN", "1e-999999999"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["formats", "type"]), inner)
    ),
    max_leaves=6,
)


@pytest.mark.parametrize(
    ("arguments", "cost"),
    [
        ({}, 3 * 20),
        ({"depth": "basic", "limit": 5}, 1),
        ({"depth": "Basic", "limit": 5}, 3),  # a server may or may not take it for "basic"
        ({"limit": "0"}, 3),
        ({"limit": 1, "LIMIT": 50}, 3 * 10),
        ({"depth": 2.0, "limit": 6}, 2 * 2),
        ({"depth": "unheard of", "limit": "11"}, 3 * 3),
        ({"limit": ["a"] * 6}, 3 * 2),
        ({"limit": "six characters"}, 3 * 3),
        ({"limit": None}, 3 * 20),
        ({"limit": 1, "options": {"formats": ["markdown", "json"]}}, 7),
        ({"limit": 1, "options": {"formats": [{"type": "json"}]}}, 7),
        ({"limit": 1, "options": {"formats": ["markdown"]}}, 3),
    ],
)
def test_arguments_set_the_price(arguments, cost):
    assert RULE.quote(arguments).cost == cost


@pytest.mark.parametrize("limit", [0, -1, "", [], True, {}, "Infinity", 1e300])
def test_a_count_that_is_not_above_zero_has_no_price(limit):
    with pytest.raises(Unpriced):
        RULE.quote({"limit": limit})


def test_an_omitted_count_with_no_default_has_no_price():
    with pytest.raises(Unpriced):
        replace(RULE, times=replace(RULE.times, default=None)).quote({})


def test_the_working_holds_no_argument_text():
    quote = RULE.quote(
        {"depth": "a private word", "limit": "more private words", "options": {"formats": "json"}}
    )
    assert quote.working == "(3 + 4 for json) × 4 for limit 18"


@given(st.dictionaries(st.sampled_from(["depth", "options", "limit"]), json_values))
def test_any_arguments_get_at_least_the_lowest_price_or_none(arguments):
    try:
        assert 1 <= RULE.quote(arguments).cost < 10**15
    except Unpriced as unpriced:
        assert "limit" in str(unpriced) or "too large" in str(unpriced)


@given(json_values)
def test_a_reported_cost_is_sensible_or_absent(value):
    cost = amount_at({"used": value}, "used")
    assert cost is None or (0 <= cost < 10**15 and not isinstance(value, bool))


def test_a_near_miss_is_within_two_edits():
    assert all(is_near_miss("budgets", typo) for typo in ("budget", "BUDGETS", "bugdets", "udget"))
    assert not any(is_near_miss("budgets", other) for other in ("budg", "gadgetry", "widget"))
