"""A file that stands while a run lacks its ending, locked for as long as the run lives.

The system frees the lock when the process dies, so a marker that can be locked is a killed run.
"""

import faulthandler
import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from cron_runner.run.request import Trigger

GRACE_SECONDS = 10
"""How long past its timeout a run has to end by itself."""

_TIMED_OUT = "Timeout"  # the word with which `faulthandler` starts its report


@dataclass(frozen=True)
class Facts:
    run_id: str
    job_path: str
    trigger: Trigger
    day: str
    """In UTC: the first log file that can hold the run's events."""
    pid: int
    v: int = 1


class Marker:
    def __init__(self, path: Path, file: IO[str], facts: Facts) -> None:
        self.facts = facts
        self._path = path
        self._file = file

    @classmethod
    def create(cls, folder: Path, facts: Facts) -> "Marker":
        draft = folder / f".{facts.run_id}"  # hidden until it is locked
        file = draft.open("x+")
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            print(json.dumps(asdict(facts)), file=file, flush=True)
            os.fsync(file.fileno())
            return cls(draft.rename(folder / facts.run_id), file, facts)
        except OSError:
            draft.unlink()
            raise

    def exit_after(self, seconds: float) -> None:
        """The watchdog is a thread in C, so it works while Python is stuck."""
        faulthandler.dump_traceback_later(seconds + GRACE_SECONDS, file=self._file, exit=True)

    @property
    def timed_out(self) -> bool:
        return f"\n{_TIMED_OUT}" in self._path.read_text()

    def release(self, *, has_ending: bool) -> None:
        faulthandler.cancel_dump_traceback_later()
        if has_ending:
            self._path.unlink()
        self._file.close()


def abandoned(folder: Path) -> Iterator[Marker]:
    for path in folder.glob("[!.]*"):
        with suppress(FileNotFoundError, BlockingIOError), path.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.fstat(file.fileno()).st_nlink:  # its run ended while we opened it
                continue
            try:
                facts = Facts(**json.loads(file.readline()))
            except (ValueError, TypeError):  # damaged, and so must not stop every later run
                continue
            yield Marker(path, file, facts)


def note_timeout(folder: Path, pid: int) -> None:
    """For whoever is about to kill an overdue run, so that its ending says why."""
    for path in folder.glob("[!.]*"):
        with suppress(OSError), path.open("r+") as file:
            if f'"pid": {pid},' in file.read():
                print(_TIMED_OUT, file=file)
