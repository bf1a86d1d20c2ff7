"""The log's writer: one JSON object a line, in a file for each UTC day.

Many runs append to one file. Each line goes out in a single write, so lines never mix.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from cron_runner.log.events import FORMAT_VERSION, Listener, LogError, timestamp
from cron_runner.redaction import Secrets
from cron_runner.spend.amounts import exact_json, normalize_amounts

MAX_TEXT_LENGTH = 20_000

Event = dict[str, Any]

_FREE_TEXT = ("error", "message")


def open_log(
    folder: Path, job: str, run_id: str, secrets: Secrets, listener: Listener, last_seq: int = 0
) -> "Log":
    writer = _Writer(folder, secrets, listener, last_seq)
    return Log(writer, processors=[writer.complete], context={"job": job, "run_id": run_id})


def _flush_names(path: Path) -> None:
    """Make the names in a folder survive a power cut."""
    with suppress(PermissionError):  # and so it is not ours to have made
        file = os.open(path, os.O_RDONLY)
        try:
            os.fsync(file)
        finally:
            os.close(file)


class Log(structlog.BoundLoggerBase):
    """Writes one run's events, numbered, with secrets masked."""

    _logger: "_Writer"

    @property
    def bytes_written(self) -> int:
        return self._logger.bytes_written

    def flush(self) -> None:
        """Wait until all that was logged is on the disk itself."""
        self._logger.flush()

    @contextmanager
    def listener_deferred(self) -> Iterator[None]:
        """Call the listener only after the block: a stalled terminal must not hold up a lock."""
        writer, events = self._logger, []
        listener, writer.listener = writer.listener, lambda *event: events.append(event)
        try:
            yield
        finally:
            writer.listener = listener
            for event in events:
                listener(*event)

    @contextmanager
    def about_item(self, name: str) -> Iterator[None]:
        """Add `item` to each event of the block."""
        self._context["item"] = name
        try:
            yield
        finally:
            del self._context["item"]

    def info(self, event: str, **fields: Any) -> None:
        self._proxy_to_logger("info", event, **fields)

    def warning(self, event: str, **fields: Any) -> None:
        self._proxy_to_logger("warning", event, **fields)

    def error(self, event: str, **fields: Any) -> None:
        self._proxy_to_logger("error", event, **fields)


class _Writer:
    def __init__(self, folder: Path, secrets: Secrets, listener: Listener, last_seq: int) -> None:
        self._folder = folder
        self._secrets = secrets
        self.listener = listener
        self.bytes_written = 0
        self._seq = last_seq
        self._file: _DayFile | None = None
        self._unflushed: set[_DayFile] = set()

    def complete(self, _: object, level: str, fields: Any) -> tuple[tuple[Event], dict[str, Any]]:
        # Readers find the start of an event in a torn line by `{"v":1,"event":`.
        event = {"v": FORMAT_VERSION, "event": fields.pop("event"), "level": level}
        event["timestamp"] = fields.pop("timestamp", None) or timestamp(datetime.now(UTC))
        event |= {"job": fields.pop("job"), "run_id": fields.pop("run_id"), "seq": self._seq + 1}
        for key, value in fields.items():
            is_text = key in _FREE_TEXT and value
            event[key] = (
                self._secrets.scrub(value)[:MAX_TEXT_LENGTH]
                if is_text
                else normalize_amounts(value)
            )
        return (event,), {}

    def write(self, event: Event) -> None:
        line = exact_json(event) + b"\n"
        path = f"{self._folder}/{event['timestamp'][:10]}.jsonl"
        try:
            while not (self._file and self._file.path == path and self._file.append(line)):
                self._file = _DayFile(path)
        except OSError as error:
            if event["event"] == "run_finished":
                self.listener(event, line)  # the only place left to say why the run ended
            raise LogError(f"the log {path} cannot be written: {error.strerror}") from None
        self._seq += 1
        self.bytes_written += len(line)
        self._unflushed.add(self._file)
        self.listener(event, line)

    info = warning = error = write

    def flush(self) -> None:
        for file in self._unflushed:
            try:
                file.flush()
            except OSError as error:
                raise LogError(f"the log {file.path} cannot be flushed: {error.strerror}") from None
        self._unflushed.clear()


class _DayFile:
    """Kept open between events, and opened again if it is moved or deleted."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._file = open(path, "a+b", buffering=0, opener=partial(os.open, mode=0o600))  # noqa: SIM115
        status = os.fstat(self._file.fileno())
        self._inode, self._own_end = status.st_ino, 0
        if not status.st_size:  # before the first line, so that no later writer needs to
            for folder in Path(path).parents[:3]:  # they may be as new as the file
                _flush_names(folder)

    def append(self, line: bytes) -> bool:
        """Return False, with nothing written, if the path no longer leads to this file."""
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return False
        if status.st_ino != self._inode:
            return False
        size, file = status.st_size, self._file.fileno()
        if size not in (0, self._own_end) and self._is_torn_at(size):
            line = b"\n" + line
        written = os.write(file, line)
        self._own_end = size + written if written == len(line) else 0
        if written < len(line) - 1:  # an event is whole without its newline
            raise OSError(0, "the disk is full")
        return True

    def _is_torn_at(self, size: int) -> bool:
        """Whether the last line was cut, as by a full disk, and is not just still being written."""
        file = self._file.fileno()
        if os.pread(file, 1, size - 1) == b"\n":
            return False
        os.utime(file)  # which waits for a write that is under way
        return os.fstat(file).st_size == size

    def flush(self) -> None:
        os.fsync(self._file.fileno())
