"""The state folder, which a timer, the daemon and a person in a shell must all share."""

import os
import pwd
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from cron_runner.config.home import Home
from cron_runner.config.problems import ConfigError, Place
from cron_runner.store.database import Store


class State:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.secrets = home.variables.secrets
        self.store = Store(home.state_dir, home.entry.store)
        self.logs = home.state_dir / "audit"
        self.runs = home.state_dir / "runs"
        self.live = home.state_dir / "live"
        self.notices = home.state_dir / "notices"

    def flush(self) -> None:
        """What is written survives a kill at once. After this it survives a power cut too."""
        for path in *self.store.unflushed_files, self.logs / f"{datetime.now(UTC):%F}.jsonl":
            with suppress(OSError), path.open("rb") as file:
                os.fsync(file.fileno())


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
