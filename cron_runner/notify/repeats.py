"""Holds back a notice of the same trouble."""

import hashlib
import re
import time
from contextlib import suppress
from pathlib import Path

QUIET_SECONDS = 6 * 3600


class Repeats:
    """The failures that a job has lately reported. In files, as the store may be what failed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def is_recent(self, topic: str, text: str) -> bool:
        try:
            sent_at = float(self._stamp(topic, text).read_text())
        except (OSError, ValueError):
            return False
        return abs(time.time() - sent_at) < QUIET_SECONDS

    def note(self, topic: str, text: str) -> None:
        self._folder.mkdir(exist_ok=True)
        self._stamp(topic, text).write_text(str(time.time()))

    def forget(self) -> None:
        for stamp in self._folder.glob("*"):
            with suppress(OSError):
                stamp.unlink()

    def _stamp(self, topic: str, text: str) -> Path:
        """Return a failure's file. Two are the same if they differ only in numbers and ids."""
        gist = re.sub(r"[\w.:+-]*\d[\w.:+-]*", "", text.partition("\n")[0][:200])
        return self._folder / f"{topic}-{hashlib.sha256(gist.encode()).hexdigest()[:12]}"
