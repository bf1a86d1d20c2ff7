"""Notices which job files have changed."""

import os
import time
from contextlib import suppress
from pathlib import Path

from cron_runner.config.home import Home, job_name
from cron_runner.config.salvage import LastGood

_SETTLE_NS = 300_000_000

_Stamps = dict[str, tuple[int, int, int]]


class Watch:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.last_good = LastGood.of(home)
        self._shared = self._shared_stamps()
        self._jobs: _Stamps = {}

    def forget(self) -> None:
        """Make the next scan report every job as changed."""
        self._jobs = dict.fromkeys(self._jobs, (0, 0, 0))

    def poll(self) -> set[str]:
        """Scan the files, and return the jobs added, edited or removed since the last scan."""
        shared, jobs = self._shared_stamps(), _stamps(self.home.path / "jobs")
        if shared != self._shared:
            self._shared = shared
            self.home = Home(self.home.path)
            if not self.home.problems:
                self.last_good = LastGood.of(self.home)
            self.forget()
        if jobs == self._jobs:
            return set()
        now, changed = time.time_ns(), set()
        for file in {file for file, _ in jobs.items() ^ self._jobs.items()}:
            if file not in jobs:
                del self._jobs[file]
            elif abs(now - jobs[file][0]) > _SETTLE_NS:  # or it may be half written
                self._jobs[file] = jobs[file]
            else:
                continue
            changed.add(job_name(file))
        self.home.forget_job_files()
        return changed - {""}

    def _shared_stamps(self) -> _Stamps:
        stamps = _stamps(self.home.path)
        return {name: stamps[name] for name in stamps if name.startswith(("config.", ".env"))}


def _stamps(folder: Path) -> _Stamps:
    stamps = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            try:
                status = entry.stat()
            except OSError:
                continue
            stamps[entry.name] = status.st_mtime_ns, status.st_size, status.st_ino
    return stamps
