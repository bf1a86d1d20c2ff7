"""A short version of `make chaos`."""

import sys

from tests.chaos.soak import soak
from tests.rig.needs import need


def test_no_promise_breaks_in_a_short_soak(postgres):
    need(sys.platform == "linux", "/proc")
    counts, found = soak(seed=1, runs=21, size=6, postgres=postgres)
    assert counts["calls received"] > 0 and not +found


def test_the_soak_notices_a_broken_gate():
    need(sys.platform == "linux", "/proc")
    _, found = soak(seed=2, runs=1, size=8, postgres=None, ways=["run-job"], is_gate_broken=True)
    assert found["limits passed"] > 0
