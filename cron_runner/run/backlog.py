"""What is left of a job's items, and what earlier runs did for each of them."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from cron_runner.agents.transcript import History, LoggedCall, read_entries
from cron_runner.config.items import Item
from cron_runner.config.schema.jobs import Job
from cron_runner.state.directory import StateDir, item_folder
from cron_runner.store import items, runs
from cron_runner.store.items import Attempt, CurrentItem, ItemCall, State


class Backlog:
    def __init__(self, state: StateDir, job: Job, chain: str) -> None:
        """`chain` is the id of the first run of those that `--continue` has joined."""
        self.is_once = job.entry.is_once
        self.batch = items.batch_of(job.name, chain, is_once=self.is_once)
        self._state = state
        self._done = items.done_keys(state.store, self.batch)
        unfinished = items.attempts(state.store, self.batch)
        self._earlier = {key: unfinished[key] for key in unfinished.keys() - self._done}

    @property
    def file_folders(self) -> list[Path]:
        """Where the files of the unfinished items are, whose paths their agents still have."""
        run_ids = {each.run_id for attempts in self._earlier.values() for each in attempts}
        return [self._state.runs / run_id / "files" for run_id in run_ids]

    def sort(self, listed: Sequence[Item]) -> tuple[list[Item], int]:
        """Return the items that are due, in order, and the count of those that are done."""
        left = [item for item in listed if item.key not in self._done]
        aside = {key for key, earlier in self._earlier.items() if self._is_set_aside(earlier)}
        return [item for item in left if item.key not in aside], len(listed) - len(left)

    def failures_of(self, item: Item) -> int:
        return len([each for each in self._earlier.get(item.key, ()) if each.status == "failed"])

    def current(self, item: Item, run_id: str) -> CurrentItem:
        run_ids = [each.run_id for each in self._earlier.get(item.key, ())]
        return CurrentItem(self.batch, item.key, item.name(self._state.secrets), (*run_ids, run_id))

    def calls_of(self, item: Item) -> list[ItemCall]:
        return list(items.calls_of(self._state.store, self._earlier.get(item.key, [])))

    def history_of(self, item: Item, calls: Sequence[ItemCall]) -> History:
        """Read an item's conversation so far. One with no call to show for it starts afresh."""
        if not calls:
            return History(is_item=True)
        folders = (self._state.runs / each.run_id for each in reversed(self._earlier[item.key]))
        # Each transcript starts as a copy of the one before, unless that was on another host.
        entries = max((read_entries(item_folder(each, item.key)) for each in folders), key=len)
        logged = [LoggedCall(c.name, c.fingerprint, c.step, c.is_unknown) for c in calls]
        return History(entries, logged, is_item=True)

    def _is_set_aside(self, earlier: list[Attempt]) -> bool:
        return items.state_of(earlier, is_once=self.is_once) == "set_aside"


class ItemRow(Struct, frozen=True):
    item: str
    key: str
    state: State
    is_listed: bool
    runs: int
    last_run: str | None
    error: str | None
    unknown_calls: list[str]
    """The paid calls that may or may not have run."""


def item_rows(state: StateDir, job: Job, listed: Sequence[Item]) -> list[ItemRow]:
    """Report on the listed items, and on any other that was begun.

    Without `once`, that is as of the job's latest run.
    """
    latest, is_once = runs.latest(state.store, job.name), job.entry.is_once
    batch = items.batch_of(job.name, latest.chain if latest else "", is_once=is_once)
    attempts = items.attempts(state.store, batch, with_done=True)
    unknown = items.unknown_calls(state.store, batch)
    names = {item.key: item.name(state.secrets) for item in listed}
    rows = []
    for key in [*names, *(key for key in attempts if key not in names)]:
        earlier = attempts.get(key, [])
        last = earlier[-1] if earlier else None
        rows.append(
            ItemRow(
                names.get(key) or earlier[-1].name,
                key,
                items.state_of(earlier, is_once=is_once),
                key in names,
                len(earlier),
                last.run_id if last else None,
                last.error if last else None,
                unknown.get(key, []),
            )
        )
    return rows
