"""The log's writer: one JSON object a line, in a file for each UTC day.

Many runs append to one file. Each line goes out in a single write, so lines never mix.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import structlog

from cron_runner.log.events import FORMAT_VERSION, Listener, LogError, timestamp
from cron_runner.redaction import Secrets
from cron_runner.spend.amounts import normalize_amounts

MAX_TEXT_LENGTH = 20_000

Event = dict[str, Any]

_FREE_TEXT = ("error", "message")
_encode = msgspec.json.Encoder(decimal_format="number").encode


def open_log(
    folder: Path, job: str, run_id: str, secrets: Secrets, listener: Listener, last_seq: int = 0
) -> "Log":
    writer = _Writer(folder, secrets, listener, last_seq)
    return Log(writer, processors=[writer.complete], context={"job": job, "run_id": run_id})


def _fsync(path: Path | str) -> None:
    """Make a file, or the names in a folder, survive a power cut."""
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
        self._unflushed: set[str] = set()
        self._flushed_before: set[str] = set()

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
        line = _encode(event) + b"\n"
        path = f"{self._folder}/{event['timestamp'][:10]}.jsonl"
        try:
            _append(path, line)
        except OSError as error:
            if event["event"] == "run_finished":
                self.listener(event, line)  # the only place left to say why the run ended
            raise LogError(f"the log {path} cannot be written: {error.strerror}") from None
        self._seq += 1
        self.bytes_written += len(line)
        self._unflushed.add(path)
        self.listener(event, line)

    info = warning = error = write

    def flush(self) -> None:
        for path in self._unflushed:
            try:
                _fsync(path)
                if path not in self._flushed_before:  # the file and its folders may be new
                    for folder in self._folder, *self._folder.parents[:2]:
                        with suppress(PermissionError):  # and so are not ours to have made
                            _fsync(folder)
            except OSError as error:
                raise LogError(f"the log {path} cannot be flushed: {error.strerror}") from None
            self._flushed_before.add(path)
        self._unflushed.clear()


def _append(path: str, line: bytes) -> None:
    file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        size = os.fstat(file).st_size
        if size and os.pread(file, 1, size - 1) != b"\n":  # a full disk tore the last line
            line = b"\n" + line
        if os.write(file, line) < len(line) - 1:  # an event is whole without its newline
            raise OSError(0, "the disk is full")
    finally:
        os.close(file)
