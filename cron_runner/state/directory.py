"""The state folder, which a timer, the daemon and a person in a shell must all share."""

import os
import pwd
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import TYPE_CHECKING

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.home import Home
from cron_runner.result import Ending
from cron_runner.spend.budgets import Budget
from cron_runner.store import zone
from cron_runner.store.database import Store
from cron_runner.store.engine import StoreError
from cron_runner.store.replay import Replay

if TYPE_CHECKING:
    from cron_runner.log.writer import Log


class State:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.secrets = home.variables.secrets
        self.store = Store(home.state_dir, home.entry.store)
        self.logs = home.state_dir / "audit"
        self.runs = home.state_dir / "runs"
        self.live = home.state_dir / "live"
        self.notices = home.state_dir / "notices"
        self.replay = Replay(self.store, self.logs, self._answer_of)

    def budget_zone(self) -> tzinfo:
        """With no `timezone`, budget periods keep the zone in which they were first counted."""
        return self.home.entry.timezone or zone.remembered(self.store) or self.home.zone

    def in_budget_zone(self, budgets: Iterable[Budget]) -> list[Budget]:
        budget_zone = self.budget_zone()
        return [replace(budget, zone=budget_zone) for budget in budgets]

    @contextmanager
    def editing(self, job: str | None) -> Iterator["Log"]:
        """Open a log for an operator's command. What it logs takes effect when the block ends."""
        from cron_runner.log.writer import LogError, open_log

        log = open_log(self.logs, job or "", os.urandom(8).hex(), self.secrets, lambda *_: None)
        try:
            with self.replay.transaction():
                yield log
                log.flush()
        except LogError as error:
            raise StoreError(str(error)) from None

    def _answer_of(self, run_id: str) -> str | None:
        try:
            answer = (self.runs / run_id / "answer.txt").read_text("utf-8").removesuffix("\n")
        except (OSError, ValueError):
            return None
        return None if Ending("ok", answer=answer).is_silent else answer or None


@contextmanager
def open_state(home: Home) -> Iterator[State]:
    state = State(home)
    try:
        _act_as_owner(home.state_dir)
        for folder in home.state_dir, state.logs, state.runs, state.live, state.notices:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK):
                raise PermissionError(0, "Permission denied")
    except OSError as error:
        remedy = "run as its owner, or set `state_dir` in config.yaml"
        message = f"the state cannot be written: {error.strerror}; {remedy}"
        raise ConfigError.at(Place(home.state_dir), message) from None
    with closing(state.store):
        yield state


def _act_as_owner(folder: Path) -> None:
    """Files that root left in another user's state would break that user's next run."""
    if os.geteuid() != 0 or not folder.exists() or (status := folder.stat()).st_uid == 0:
        return
    try:
        user = pwd.getpwuid(status.st_uid)
    except KeyError:
        os.setgroups([])
    else:
        os.initgroups(user.pw_name, user.pw_gid)
        os.environ.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name)
    os.setgid(status.st_gid)
    os.setuid(status.st_uid)
    if not all(os.access(module, os.R_OK) for module in (__file__, os.__file__)):
        message = "its owner cannot read this Python or cron-runner; install them where it can"
        raise ConfigError.at(Place(folder), message)
