"""The log's writer: one JSON object a line, in a file for each UTC day.

Many runs append to one file. Each line goes out in a single write, so lines never mix.
"""

import os
import sys
from collections.abc import Callable, MutableMapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from cron_runner.redaction import Secrets
from cron_runner.spend.amounts import tidy_all

# structlog imports rich if it can, for tracebacks that are never logged here. That would be a
# twentieth of a short run's time and memory, so rich is hidden for the length of the import.
sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
try:
    import structlog
finally:
    if sys.modules["rich"] is None:
        del sys.modules["rich"]

FORMAT_VERSION = 1
MOST_TEXT = 20_000

Event = MutableMapping[str, Any]
Listener = Callable[[Event, bytes], None]
"""Hears each event with its line, once that is in the file."""

_FREE_TEXT = ("error", "message")
_encode = msgspec.json.Encoder(decimal_format="number").encode


class LogError(Exception):
    """The log cannot be written, so nothing more may be sent."""


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def open_log(
    folder: Path, job: str, run_id: str, secrets: Secrets, listener: Listener, last_seq: int = 0
) -> "Log":
    writer = _Writer(folder, secrets, listener, last_seq)
    return Log(writer, processors=[writer.complete], context={"job": job, "run_id": run_id})


class Log(structlog.BoundLoggerBase):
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
        self._listener = listener
        self._seq = last_seq

    def complete(self, _: object, level: str, fields: Event) -> tuple[tuple[Event], dict[str, Any]]:
        # Readers find the start of an event in a torn line by `{"v":1,"event":`.
        event = {"v": FORMAT_VERSION, "event": fields.pop("event"), "level": level}
        event["timestamp"] = fields.pop("timestamp", None) or timestamp(datetime.now(UTC))
        event |= {"job": fields.pop("job"), "run_id": fields.pop("run_id"), "seq": self._seq + 1}
        for key, value in fields.items():
            is_text = key in _FREE_TEXT and value
            event[key] = self._secrets.scrub(value)[:MOST_TEXT] if is_text else tidy_all(value)
        return (event,), {}

    def write(self, event: Event) -> None:
        line = _encode(event) + b"\n"
        path = f"{self._folder}/{event['timestamp'][:10]}.jsonl"
        try:
            _append(path, line)
        except OSError as error:
            if event["event"] == "run_finished":
                self._listener(event, line)  # the only place left to say why the run ended
            raise LogError(f"the log {path} cannot be written: {error.strerror}") from None
        self._seq += 1
        self._listener(event, line)

    info = warning = error = write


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
