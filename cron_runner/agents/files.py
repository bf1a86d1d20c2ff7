"""The files that a run's tools return, and the count of all that the run saves."""

import shutil
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path

from cron_runner.redaction import Secrets
from cron_runner.result import StopRun


class RunFiles:
    def __init__(self, run_folder: Path, secrets: Secrets, max_saved: int) -> None:
        self.path = run_folder / "files"
        self.secrets = secrets
        self._numbers = count(1)
        self._max_saved = self._room = max_saved
        self.path.mkdir(parents=True)

    @cached_property
    def agent_folder(self) -> Path:
        """Where an agent that is another program keeps its settings, until the run ends."""
        self.path.with_name("agent").mkdir()
        return self.path.with_name("agent")

    def close(self) -> None:
        shutil.rmtree(self.path.with_name("agent"), ignore_errors=True)
        with suppress(OSError):  # unless it is empty
            self.path.rmdir()

    def save(self, content: bytes, suffix: str) -> Path:
        self.take_room(len(content))
        while True:
            path = self.path / f"{next(self._numbers):03}{suffix}"
            # Servers can write here, so a name may be taken, even by a link to a protected file.
            with suppress(FileExistsError), path.open("xb") as file:
                file.write(self.secrets.scrub_file(content))
                return path

    def take_room(self, size: int) -> None:
        if size > self._room:
            limit = f"{self._max_saved:,} bytes"
            raise StopRun(
                "failed", f"the run has more to save than `max_saved` ({limit}); raise it"
            )
        self._room -= size
