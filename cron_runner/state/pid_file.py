"""A file that exists until a run has its `run_finished`, and is locked while the run lives.

The system frees the lock when the process dies, so a file that can be locked is a killed run's.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec import Struct
from msgspec.structs import asdict

from cron_runner.log.events import Trigger

GRACE_SECONDS = 10
"""How long past its timeout a run has to end by itself."""

_TIMED_OUT = "Timeout"  # the word with which `faulthandler` starts its report


class RunInfo(Struct, frozen=True):
    """What another process needs in order to finish a killed run."""

    run_id: str
    job_path: str
    trigger: Trigger
    day: str
    """In UTC: the first log file that can hold the run's events."""
    pid: int
    v: int = 1


class PidFile(Struct):
    """A run's file in `state/live`, open and locked."""

    path: Path
    file: IO[str]
    info: RunInfo

    @classmethod
    def create(cls, folder: Path, info: RunInfo) -> "PidFile":
        draft = folder / f".{info.run_id}"  # hidden until it is locked
        file = draft.open("x+")
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            print(json.dumps(asdict(info)), file=file, flush=True)
            os.fsync(file.fileno())
            return cls(draft.rename(folder / info.run_id), file, info)
        except OSError:
            draft.unlink()
            raise

    @property
    def timed_out(self) -> bool:
        return f"\n{_TIMED_OUT}" in self.path.read_text()

    def release(self, *, is_finished: bool) -> None:
        """Unlock the file. An unfinished run's stays, for a later process to find."""
        if is_finished:
            self.path.unlink()
        self.file.close()


def abandoned(folder: Path) -> Iterator[PidFile]:
    """Yield the file of each killed run, locked."""
    for path in folder.glob("[!.]*"):
        with suppress(FileNotFoundError, BlockingIOError), path.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.fstat(file.fileno()).st_nlink:  # its run ended while we opened it
                continue
            try:
                info = RunInfo(**json.loads(file.readline()))
            except (ValueError, TypeError):  # damaged, and so must not stop every later run
                continue
            yield PidFile(path, file, info)


def note_timeout(folder: Path, pid: int) -> None:
    """Mark a run that is about to be killed as overdue, so that its status says why."""
    for path in folder.glob("[!.]*"):
        with suppress(OSError), path.open("r+") as file:
            if f'"pid": {pid},' in file.read():
                print(_TIMED_OUT, file=file)
