"""The state folder, which a timer, the daemon and a person in a shell must all share."""

import os
from collections.abc import Iterable
from datetime import tzinfo
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.home import Home
from cron_runner.result import RunResult
from cron_runner.spend.budgets import Budget
from cron_runner.store.charges import saved_zone
from cron_runner.store.database import Store
from cron_runner.store.replay import Replay

MAX_ANSWER_LENGTH = 5_000_000
"""A batch's answer has those of all its items."""


def item_folder(run_folder: Path, key: str) -> Path:
    return run_folder / "items" / key


def read_answer(folder: Path) -> str | None:
    try:
        with (path := folder / "answer.txt").open(encoding="utf-8", newline="") as file:
            answer = file.read(MAX_ANSWER_LENGTH).rstrip("\n")
            return f"{answer}\n[The rest is in {path}]" if file.read(1) else answer
    except (OSError, ValueError):
        return None


class StateDir:
    """Every path under the state, and the store. Leaving the block closes the store."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.secrets = home.variables.secrets
        self.path = home.state_dir
        self.logs = self.path / "audit"
        self.runs = self.path / "runs"
        self.live = self.path / "live"
        self.notices = self.path / "notices"
        self.store = Store(self.path, home.entry.store)
        self.replay = Replay(self.store, self.logs, self._useful_answer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    def create(self) -> None:
        """Make the folders that are missing, and check that all of them can be written."""
        try:
            for folder in self.path, self.logs, self.runs, self.live, self.notices:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not os.access(folder, os.W_OK):
                    raise PermissionError(0, "Permission denied")
        except OSError as error:
            remedy = "run as its owner, or set `state_dir` in config.yaml"
            message = f"the state cannot be written: {error.strerror}; {remedy}"
            raise ConfigError.at(Place(self.path), message) from None

    def answer_of(self, run_id: str) -> str | None:
        """Read a run's answer from its folder, if that is still there."""
        return read_answer(self.runs / run_id)

    def budget_zone(self) -> tzinfo:
        """Return `timezone`, or else the zone in which budget periods were first counted."""
        return self.home.entry.timezone or saved_zone(self.store) or self.home.zone

    def in_budget_zone(self, budgets: Iterable[Budget]) -> list[Budget]:
        budget_zone = self.budget_zone()
        return [replace(budget, zone=budget_zone) for budget in budgets]

    def _useful_answer(self, run_id: str) -> str | None:
        answer = self.answer_of(run_id)
        if answer and not RunResult("ok", answer=answer).is_silent:
            return answer
        return None
