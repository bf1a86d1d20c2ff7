"""What keeps the metrics quick, and the store small, over a long life."""

from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from cron_runner.spend.budgets import Budget
from cron_runner.store import charges, totals
from cron_runner.store.charges import MAX_ROWS_BEHIND, Charges, Row
from cron_runner.store.database import Store
from cron_runner.store.replay import Replay
from cron_runner.store.totals import Total

NOW = datetime(2027, 1, 2, 12, tzinfo=UTC)


@pytest.fixture
def store(tmp_path, store_keys):
    with closing(Store(tmp_path, store_keys.get("store", ""))) as opened:
        yield opened


def test_rows_that_were_counted_once_are_not_read_again(store, monkeypatch):
    def charge(numbers):
        cost, usd = Decimal(2), Decimal("0.1")
        charges.add(store, [Row(NOW, "charge", "a", "shop", cost, usd, "r", n) for n in numbers])

    def figures():
        budget = Budget(Decimal(1), "day", server="shop")
        standing = Charges(store, lambda *_: Decimal(0)).standing_kept_up(budget, NOW)
        return standing.spent, totals.tally_spend(store)["a"]["shop"]

    monkeypatch.setattr(totals, "_ROWS_AT_ONCE", 300)
    count = MAX_ROWS_BEHIND + 1
    charge(range(count))
    assert figures() == (2 * count, Total(2 * count, Decimal(count) / 10))
    store.run("UPDATE charges SET cost = 'unreadable'")
    charge([count])
    assert figures() == (2 * count + 2, Total(2 * count + 2, Decimal(count + 1) / 10))


def test_a_new_host_forgets_those_that_are_long_gone(store, tmp_path):
    today = f"{datetime.now(UTC):%F}.jsonl"
    rows = [("gone", "2020-01-01.jsonl"), ("lasting", "2020-01-01.jsonl"), ("lasting", today)]
    store.run_many("INSERT INTO log_positions VALUES (?, ?, 1, 1, 0)", rows)
    (logs := tmp_path / "audit").mkdir()
    (logs / today).write_text("\n")
    Replay(store, logs, lambda _: None).follow()
    hosts = [host for (host,) in store.rows("SELECT host FROM log_positions")]
    assert (len(hosts), hosts.count("lasting"), hosts.count("gone")) == (3, 2, 0)
