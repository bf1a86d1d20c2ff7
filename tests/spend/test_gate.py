from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from cron_runner.spend.calls import Call, Charge
from cron_runner.spend.gate import Gate
from cron_runner.spend.ledger import open_ledger
from cron_runner.spend.prices import Price
from cron_runner.spend.terms import Rule, Terms

amounts = st.decimals(0, 50, places=2) | st.sampled_from(
    [Decimal(0), Decimal("0.1"), Decimal("1e-12")]
)


class Books:
    def __init__(self):
        self.costs = []

    def charge(self, call, quote):
        self.costs.append(quote.cost)
        return datetime.now(UTC)


@given(
    limits=st.fixed_dictionaries({"a": amounts, "b": amounts}),
    calls=st.lists(st.tuples(st.sampled_from("ab"), amounts), max_size=40),
)
def test_no_calls_cross_a_limit_and_none_that_fits_is_refused(limits, calls):
    books, spent, charged = Books(), dict.fromkeys(limits, Fraction()), []
    gate = Gate(
        open_ledger([Terms(name, "credits", limit) for name, limit in limits.items()], {}), books
    )
    for server, cost in calls:
        verdict = gate.admit(Call("c", Rule(server, "tool", Price(high=cost)), {}))
        fits = spent[server] + Fraction(cost) <= Fraction(limits[server])
        assert isinstance(verdict, Charge) == fits
        if fits:
            spent[server] += Fraction(cost)
            charged.append(cost)
        assert Fraction(gate.ledger[server].spent) == spent[server]
    assert books.costs == charged
