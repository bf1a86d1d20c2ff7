"""Replays this host's log into the store. The log is the record, and the store follows it.

Spend reaches the store in one way only: an event is appended to the log, and replayed from there.
So a live run, a store that missed one write, and a store that was lost all take the same path.
Replaying an event twice changes nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import msgspec

from cron_runner.log.events import FORMAT_VERSION
from cron_runner.log.reader import Head, Spend, decode_lines, is_sane
from cron_runner.spend.amounts import plain
from cron_runner.spend.terms import MODEL
from cron_runner.spend.totals import UNMETERED
from cron_runner.store import charges, items, pauses, runs, slots, totals
from cron_runner.store.database import Store
from cron_runner.store.engine import StoreError
from cron_runner.store.log_files import MAX_BYTES, LogFiles, Part

_KINDS: dict[str, charges.Kind] = {
    "call_charged": "charge",
    "call_settled": "settlement",
    "budget_granted": "grant",
}
_FOLLOWED = {*_KINDS, "call_refused", "run_started", "run_finished", "job_paused", "job_unpaused"}
_FOLLOWED_IN_AN_ITEM = {
    "item_started",
    "item_finished",
    "item_reset",
    "call_finished",
    "balance_read",
}


class _Event(Head):
    server: str | None = None
    cost: Decimal | None = None
    amount: Decimal | None = None
    usd: Decimal | None = None
    unit: str = ""
    charged_at: datetime | None = None
    reason: str = ""
    slot: datetime | None = None
    continues: str | None = None
    timezone: str = ""
    limits: dict[str, msgspec.Raw] = {}
    status: str = ""
    spend: dict[str, Spend] = {}
    unmetered: bool = False
    item: str | None = None
    key: str = ""
    once: bool = False
    state: str = ""
    error: str | None = None
    forget: bool = False
    tool: str | None = None
    call_id: str = ""
    fingerprint: str = ""
    step: str | None = None
    outcome: str = ""

    @property
    def at(self) -> datetime:
        return self.charged_at or datetime.fromisoformat(self.timestamp)


_ANSWERED = ("ok", "refused")
_decoder = msgspec.json.Decoder(_Event)


class Replay:
    def __init__(self, store: Store, logs: Path, answer_of: Callable[[str], str | None]) -> None:
        """`answer_of` gives the answer that a run left in its folder."""
        self._store = store
        self.files = LogFiles(store, logs)
        self._answer_of = answer_of

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Lock the store with the whole log in it, and commit what the block logs with it."""
        while True:
            with self._store.transaction():
                if self._advance():
                    yield
                    while not self._advance():
                        pass
                    return

    def follow(self) -> None:
        """Replay all that is unread."""
        while True:
            with self._store.transaction():
                if self._advance():
                    return

    def catch_up(self) -> None:
        """Follow the log for a reader, which takes no lock unless the store lacks something."""
        with _reading_the_log():
            unread = self.files.unread()
            parts = (self.files.read(name, start) for name, start in unread or ())
            is_behind = unread is None or any(not p.is_last or any(_events(p)) for p in parts)
        if is_behind:
            self.follow()

    def rebuild(self) -> None:
        """Replay the whole log, whatever the store says that it has read."""
        self.files.start_over()
        self.follow()

    def _advance(self) -> bool:
        """Replay the next unread part. Return True once nothing is left."""
        with _reading_the_log():
            unread = self.files.unread()
            if unread is None:
                self.files.start_over()
                return False
            ends, size = {}, 0
            for name, start in unread:
                if size > MAX_BYTES:
                    return False
                part = self.files.read(name, start)
                self._apply(part)
                if part.end != start:
                    self.files.save(part)
                if not part.is_last:
                    return False
                ends[name] = part.end
                size += abs(part.end.offset - start.offset)
        self.files.note_all_read(ends)
        return True

    def _apply(self, part: Part) -> None:
        rows = []
        for event in _events(part):
            with suppress(ValueError):  # a timestamp that is no time
                if row := _row(event):
                    rows.append(row)
                self._update_tables(event)
                if event.item is not None:
                    _update_items(self._store, event, event.item)
        if rows:  # last, because a row takes its chain from its run
            charges.add(self._store, rows)

    def _update_tables(self, event: _Event) -> None:
        store, job = self._store, event.job
        match event.event:
            case "run_started" if event.limits:  # a run that was skipped at its claim has none
                runs.begin(store, event.run_id, job, event.continues, event.at)
                if event.slot:
                    slots.take(store, job, event.slot)
                if event.timezone:
                    charges.save_zone(store, event.timezone)
            case "run_finished":
                paid = {name: each for name, each in event.spend.items() if each.spent}
                answer = self._answer_of(event.run_id) if event.status in _ANSWERED else None
                spend = ", ".join(f"{plain(each.spent)} {each.unit}" for each in paid.values())
                if event.unmetered:
                    spend = f"{spend}; {UNMETERED}" if spend else UNMETERED
                runs.finish(store, event.run_id, event.status, spend, answer)
                for server, account in paid.items():
                    charges.note_spender(store, job, server, account.unit, event.at)
            case "call_settled" if event.reason and event.server:  # an adjustment
                charges.note_spender(store, job, event.server, event.unit, event.at)
            case "call_refused" if event.server:
                if store.mark(f"{event.run_id} {event.seq}"):
                    totals.count_refusal(store, job, event.server, event.reason)
            case "job_paused" if event.reason:
                if store.mark(f"{event.run_id} {event.seq}"):
                    pauses.pause(store, job, event.reason)
            case "job_unpaused":
                if store.mark(f"{event.run_id} {event.seq}"):
                    pauses.unpause(store, job, event.at)


def _update_items(store: Store, event: _Event, item: str) -> None:
    run_id, name = event.run_id, f"{event.server}/{event.tool}"
    match event.event:
        case "item_started":
            batch = items.batch_of(event.job, runs.chain_of(store, run_id), is_once=event.once)
            items.begin(store, batch, event.key, item, run_id, event.at)
        case "item_finished":
            items.finish(store, event.key, item, run_id, event.state, event.error)
        case "item_reset":
            items.reset(store, event.job, event.key, event.at, forget=event.forget)
        case "call_charged" if event.fingerprint:
            call = items.ItemCall(name, event.fingerprint, event.step, bool(event.cost), True)
            items.add_call(store, run_id, item, event.call_id, call)
        case "call_finished" if event.server != MODEL:
            items.end_call(store, run_id, item, event.call_id, event.outcome)
        case "balance_read":
            items.drop_calls(store, run_id, item, name)


def _row(event: _Event) -> charges.Row | None:
    amount = event.amount if event.event == "budget_granted" else event.cost
    if event.event not in _KINDS or amount is None or not is_sane(amount):
        return None
    if event.event == "call_charged" and not amount:
        return None
    usd = amount if event.server == MODEL else event.usd
    if usd is not None and not is_sane(usd):
        usd = None  # so today's rate counts
    kind, server = _KINDS[event.event], event.server or ""
    if kind == "settlement" and event.reason:
        kind = "adjustment"
    origin = event.run_id, event.seq, event.item
    return charges.Row(event.at, kind, event.job, server, amount, usd, *origin)


def _events(part: Part) -> Iterator[_Event]:
    for block in part.blocks:
        events, _flaws = decode_lines(block, _decoder)
        for each in events:
            is_followed = each.event in _FOLLOWED or (
                each.item and each.event in _FOLLOWED_IN_AN_ITEM
            )
            if is_followed and each.v == FORMAT_VERSION:
                yield each


@contextmanager
def _reading_the_log() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"the log cannot be read, so spend is unknown: {error}") from None
