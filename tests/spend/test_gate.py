from decimal import Decimal
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from cron_runner.spend.calls import Call
from cron_runner.spend.gate import Gate
from cron_runner.spend.ledger import open_ledger
from cron_runner.spend.prices import Price, Quote
from cron_runner.spend.terms import Rule, Terms

amounts = st.decimals(0, 50, places=2) | st.sampled_from(
    [Decimal(0), Decimal("0.1"), Decimal("1e-12")]
)


@given(
    limits=st.fixed_dictionaries({"a": amounts, "b": amounts}),
    calls=st.lists(st.tuples(st.sampled_from("ab"), amounts), max_size=40),
)
def test_no_calls_cross_a_limit_and_none_that_fits_is_refused(limits, calls):
    spent = dict.fromkeys(limits, Fraction())
    terms = {name: Terms(name, "credits", limit) for name, limit in limits.items()}
    gate = Gate(terms, open_ledger(terms.values(), {}))
    for server, cost in calls:
        verdict = gate.check(Call("c", Rule(server, "tool", Price(high=cost)), {}))
        fits = spent[server] + Fraction(cost) <= Fraction(limits[server])
        assert isinstance(verdict, Quote) == fits
        if fits:
            spent[server] += Fraction(cost)
            gate.ledger[server].spent += verdict.cost
