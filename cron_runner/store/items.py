"""Each attempt at an item of a batch, and the tool calls of those that are unfinished.

A `batch` is the job's name under `once`, and otherwise the id of the run's chain. All is written by
replaying the log, so another host can tell what an item has paid for.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct

from cron_runner.store.database import Store

MAX_FAILURES = 3
"""Runs in which an item may fail before it is set aside."""

State = Literal["done", "waiting", "failed", "set_aside"]


class Attempt(Struct, frozen=True):
    key: str
    name: str
    run_id: str
    at: float
    status: Literal["running", "done", "waiting", "failed"]
    error: str | None


class ItemCall(Struct, frozen=True):
    """A call that ran, or may have."""

    name: str
    """SERVER/TOOL."""
    fingerprint: str
    step: str | None
    is_paid: bool
    is_unknown: bool


class CurrentItem(Struct, frozen=True):
    """The item that a run is working on."""

    batch: str
    key: str
    name: str
    run_ids: tuple[str, ...]
    """This run's, and those of the earlier attempts."""


def batch_of(job: str, chain: str, *, is_once: bool) -> str:
    return job if is_once else f"/{chain}"  # no job's name has a slash


def begin(store: Store, batch: str, key: str, name: str, run_id: str, at: datetime) -> None:
    store.run(
        "INSERT INTO items VALUES (?, ?, ?, ?, ?, 'running', NULL) ON CONFLICT DO NOTHING",
        *(batch, key, name, run_id, at.timestamp()),
    )


def finish(store: Store, key: str, name: str, run_id: str, state: str, error: str | None) -> None:
    status = "failed" if state == "set_aside" else state
    store.run(
        "UPDATE items SET status = ?, error = ? "
        "WHERE run_id = ? AND key = ? AND status = 'running'",
        *(status, error and error.replace("\0", ""), run_id, key),
    )
    if state == "done":  # a call of unknown outcome stays, to be reported
        store.run(
            "DELETE FROM item_calls WHERE run_id = ? AND item = ? AND is_unknown = 0", run_id, name
        )


def reset(store: Store, batch: str, key: str, at: datetime, *, forget: bool) -> None:
    """Forget an item's attempts until then, or only that they failed."""
    status, only = ("forgotten", "") if forget else ("waiting", "AND status = 'failed'")
    store.run(
        f"UPDATE items SET status = ? WHERE batch = ? AND key = ? AND at <= ? {only}",
        *(status, batch, key, at.timestamp()),
    )


def add_call(store: Store, run_id: str, item: str, call_id: str, call: ItemCall) -> None:
    store.run(
        "INSERT INTO item_calls VALUES (?, ?, ?, ?, ?, ?, ?, 1) ON CONFLICT DO NOTHING",
        *(run_id, item, call_id, call.name, call.fingerprint, call.step, int(call.is_paid)),
    )


def end_call(store: Store, run_id: str, item: str, call_id: str, outcome: str) -> None:
    """Note a call's outcome. One that failed may be made again, so it is dropped."""
    changes = {"ok": "UPDATE item_calls SET is_unknown = 0", "error": "DELETE FROM item_calls"}
    if outcome in changes:
        where = "WHERE run_id = ? AND item = ? AND call_id = ?"
        store.run(f"{changes[outcome]} {where}", run_id, item, call_id)


def drop_calls(store: Store, run_id: str, item: str, name: str) -> None:
    """Drop the calls to a tool that the runner made for itself."""
    store.run(
        "DELETE FROM item_calls WHERE run_id = ? AND item = ? AND name = ? AND step IS NULL",
        *(run_id, item, name),
    )


def done_keys(store: Store, batch: str) -> set[str]:
    sql = "SELECT key FROM items WHERE batch = ? AND status = 'done'"
    return {key for (key,) in store.scan(sql, batch)}


def attempts(store: Store, batch: str, *, with_done: bool = False) -> dict[str, list[Attempt]]:
    """Return each item's attempts, oldest first."""
    rows = store.scan(
        "SELECT key, name, run_id, at, status, error FROM items "
        "WHERE batch = ? AND status NOT IN ('forgotten', ?) ORDER BY at",
        *(batch, "" if with_done else "done"),
    )
    found = defaultdict(list)
    for row in rows:
        found[row[0]].append(Attempt(*row))
    return dict(found)


def state_of(earlier: list[Attempt], *, is_once: bool) -> State:
    statuses = [attempt.status for attempt in earlier]
    if "done" in statuses:
        return "done"
    if is_once and statuses.count("failed") >= MAX_FAILURES:
        return "set_aside"
    return "failed" if statuses[-1:] == ["failed"] else "waiting"


def calls_of(store: Store, earlier: list[Attempt]) -> Iterator[ItemCall]:
    sql = "SELECT name, fingerprint, step, is_paid, is_unknown FROM item_calls"
    for each in earlier:
        rows = store.rows(f"{sql} WHERE run_id = ? AND item = ?", each.run_id, each.name)
        yield from (ItemCall(*row) for row in rows)


def unknown_calls(store: Store, batch: str) -> dict[str, list[str]]:
    """Return, by item, the names of the paid calls whose outcome nobody knows."""
    rows = store.rows(
        "SELECT items.key, item_calls.name FROM item_calls JOIN items "
        "ON items.run_id = item_calls.run_id AND items.name = item_calls.item "
        "WHERE is_unknown = 1 AND is_paid = 1 AND batch = ? AND status <> 'forgotten'",
        batch,
    )
    found = defaultdict(list)
    for key, name in rows:
        found[key].append(name)
    return dict(found)


def is_taken_over(store: Store, item: CurrentItem) -> bool:
    """Whether an unknown run has worked on the item, or a killed one's log now shows it as done."""
    sql = "SELECT run_id, status FROM items WHERE batch = ? AND key = ? AND status <> 'forgotten'"
    attempts = store.rows(sql, item.batch, item.key)
    return any(run_id not in item.run_ids or status == "done" for run_id, status in attempts)


def has_unfinished(store: Store, run_id: str) -> bool:
    """Whether a later run may need this one's folder, to carry on one of its items."""
    return bool(
        store.rows(
            "SELECT 1 FROM items AS own WHERE run_id = ? AND batch NOT LIKE ? "
            "AND status <> 'forgotten' AND NOT EXISTS (SELECT 1 FROM items "
            "WHERE batch = own.batch AND key = own.key AND status = 'done') LIMIT 1",
            *(run_id, "/%"),
        )
    )
