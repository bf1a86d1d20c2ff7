"""Finds the parts of this host's log that the store has not read yet.

For each file the store keeps a position, a checksum of the bytes just before it, and the id of its
newest charge at that time. So it can tell when it has lost rows, or when the file is no longer the
one that it read. Either way it reads again from the start, which does no harm.
"""

import os
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cron_runner.log.files import MAX_LINE_BYTES, blocks, day_files
from cron_runner.store.database import Store

_CHECKED_BYTES = 256
MAX_BYTES = MAX_LINE_BYTES
"""Read in one transaction, so that a long replay does not keep other runs out."""

_HOST_LIFE = timedelta(days=35)
"""A host with no newer log is forgotten. If it comes back, it reads its log again."""

_POSITIONS = """
    SELECT file, position, checksum, newest_charge > (SELECT coalesce(max(id), 0) FROM charges)
    FROM log_positions WHERE host = ?
"""


class Position(NamedTuple):
    offset: int = 0
    checksum: int = 0


class Part(NamedTuple):
    file: str
    blocks: Iterable[bytes]
    end: Position
    is_last: bool
    """Whether it reaches the end of its file."""


class LogFiles:
    def __init__(self, store: Store, folder: Path) -> None:
        self._store = store
        self._folder = folder
        self._host = f"{os.uname().nodename}:{os.fsencode(folder)!r}"
        self._is_new_host = False
        self.caught_up_at: tuple[str, int] | None = None
        """Today's file and the position in it, when the store last had the whole log."""

    def unread(self) -> list[tuple[str, Position]] | None:
        """List the files to read, oldest first. Return None if the store has lost charges."""
        if self.caught_up_at and self.caught_up_at[0] == _todays_file():
            name, reached = self.caught_up_at
            rows = self._store.rows(f"{_POSITIONS} AND file = ?", self._host, name)
            for _, offset, checksum, has_lost_rows in rows:
                if offset >= reached and not has_lost_rows:  # so no older file is unread
                    return [(name, Position(offset, checksum))]
        self.caught_up_at = None
        rows = self._store.rows(_POSITIONS, self._host)
        if any(has_lost_rows for *_, has_lost_rows in rows):
            return None
        known = {name: Position(offset, checksum) for name, offset, checksum, _ in rows}
        self._is_new_host = not known
        found, today = [], _todays_file()
        for path in day_files(self._folder):
            position = known.get(path.name, Position())
            if path.name == today or position.offset != path.stat().st_size:
                found.append((path.name, position))
        return found

    def read(self, name: str, start: Position) -> Part:
        """Read the next part of a file. Its last line may still be growing, and is read again."""
        path = f"{self._folder}/{name}"
        if not name.endswith(".jsonl"):  # compressed, and so read whole
            size = os.path.getsize(path)
            return Part(name, blocks(Path(path), Counter()), Position(size), True)
        before = min(start.offset, _CHECKED_BYTES)
        file = os.open(path, os.O_RDONLY)
        try:
            unread = max(os.fstat(file).st_size - start.offset, 0)
            data = os.pread(file, before + min(unread, MAX_BYTES), start.offset - before)
        finally:
            os.close(file)
        if start.offset and (len(data) < before or zlib.crc32(data[:before]) != start.checksum):
            return self.read(name, Position())
        is_last = unread <= MAX_BYTES
        end = data.rfind(b"\n", before) + 1
        if not end:  # no line ends here: wait for the rest, or skip one that is too long
            end = before if is_last else len(data)
        checksum = zlib.crc32(data[max(end - _CHECKED_BYTES, 0) : end])
        return Part(name, [data[before:]], Position(start.offset + end - before, checksum), is_last)

    def ends_at(self, name: str, offset: int, now: datetime) -> bool:
        """Whether the log ends at just this place."""
        try:
            return (
                name == f"{now.date()}.jsonl"
                and os.stat(f"{self._folder}/{name}").st_size == offset
            )
        except OSError:
            return False

    def save(self, part: Part) -> None:
        if self._is_new_host:  # as each pod is, so the rows would only ever grow
            self._forget_old_hosts()
            self._is_new_host = False
        self._store.run(
            "INSERT INTO log_positions "
            "VALUES (?, ?, ?, ?, (SELECT coalesce(max(id), 0) FROM charges)) "
            "ON CONFLICT (host, file) DO UPDATE SET position = excluded.position, "
            "checksum = excluded.checksum, newest_charge = excluded.newest_charge",
            *(self._host, part.file, *part.end),
        )

    def note_all_read(self, ends: Mapping[str, Position]) -> None:
        """Record that the whole log is read, so that only today's file need be checked."""
        name = _todays_file()
        self.caught_up_at = (name, ends[name].offset) if name in ends else None

    def start_over(self) -> None:
        """Have every host read its whole log again, and every budget count its rows again."""
        with self._store.transaction():
            self._store.run("DELETE FROM log_positions")
            self._store.run("DELETE FROM tallies")

    def _forget_old_hosts(self) -> None:
        self._store.run(
            "DELETE FROM log_positions WHERE host IN "
            "(SELECT host FROM log_positions GROUP BY host HAVING max(file) < ?)",
            f"{datetime.now(UTC) - _HOST_LIFE:%F}",
        )


def _todays_file() -> str:
    return f"{datetime.now(UTC).date()}.jsonl"
