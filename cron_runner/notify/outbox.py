"""Notices that are not delivered yet. Each is a file from before its first try until it arrives.

A file is locked while it is sent, so no two runs send it. It holds no URL, as those are secrets.
"""

import fcntl
import hashlib
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

KEEP_SECONDS = 30 * 86400


class Notice(Struct):
    job: str
    topic: str
    answer: str
    details: str
    url_digest: str
    position: int
    """That of its URL in `urls`, which tells where it goes once that URL has been replaced."""
    parts_sent: int = 0
    v: int = 1

    def url_among(self, job: str, own: Sequence[str], shared: Sequence[str]) -> str | None:
        """Return where a run of `job` should send the notice, if it can tell."""
        if same := [url for url in (*own, *shared) if digest_of(url) == self.url_digest]:
            return same[0]
        if job != self.job or not (urls := own or shared):
            return None
        return urls[min(self.position, len(urls) - 1)]


class Kept(Struct):
    """A notice, and its locked file unless that could not be written."""

    notice: Notice
    path: Path
    file: BinaryIO | None = None

    def note_part_sent(self) -> None:
        """Add a byte to the file. A rewrite could be torn, and lose the notice."""
        self.notice.parts_sent += 1
        if self.file:
            with suppress(OSError):
                self.file.write(b"+")

    def release(self, *, is_done: bool) -> None:
        if self.file:
            if is_done:
                self.path.unlink(missing_ok=True)
            self.file.close()


class Outbox:
    def __init__(self, notices: Path) -> None:
        self._folder = notices / ".outbox"  # beside folders that are named for jobs

    def add(self, notice: Notice) -> Kept:
        name = f"{time.time_ns()}-{os.urandom(4).hex()}"
        kept, draft = Kept(notice, self._folder / name), self._folder / f".{name}"
        with suppress(OSError):  # a full disk is worth a notice all the more
            self._folder.mkdir(exist_ok=True)
            kept.file = draft.open("xb", buffering=0)
            fcntl.flock(kept.file, fcntl.LOCK_EX)
            kept.file.write(msgspec.json.encode(notice) + b"\n")
            os.fsync(kept.file.fileno())
            draft.rename(kept.path)
        return kept

    def paths(self) -> list[Path]:
        return sorted(self._folder.glob("[!.]*"))

    def take_waiting(self) -> Iterator[Kept]:
        """Yield each notice that no other run is sending, oldest first, and locked."""
        for path in self.paths():
            with suppress(OSError), path.open("r+b", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                status, notice = os.fstat(file.fileno()), _decode(file.read())
                if not notice or time.time() - status.st_mtime > KEEP_SECONDS:
                    path.unlink()
                elif status.st_nlink:  # or it was delivered while we opened it
                    yield Kept(notice, path, file)

    def counts(self) -> Counter[str]:
        """Count the waiting notices of each job."""
        counts: Counter[str] = Counter()
        for path in self.paths():
            with suppress(OSError):
                if notice := _decode(path.read_bytes()):
                    counts[notice.job] += 1
        return counts


def digest_of(url: str) -> str:
    return hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]


def _decode(content: bytes) -> Notice | None:
    line, _, marks = content.partition(b"\n")
    try:
        notice = msgspec.json.decode(line, type=Notice)
    except msgspec.MsgspecError:
        return None
    notice.parts_sent = len(marks)
    return notice
