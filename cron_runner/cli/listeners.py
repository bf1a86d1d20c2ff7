"""A run's events on stderr, one line each."""

import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from cron_runner.cli.streams import stderr
from cron_runner.log.events import Fields, Listener
from cron_runner.redaction import printable
from cron_runner.spend.amounts import plain

_HEAD = ("v", "event", "level", "timestamp", "job", "run_id", "seq")


def wants_console(log_format: str | None) -> bool:
    return log_format == "console" if log_format else sys.stderr.isatty()


def line_listener(log_format: str | None) -> Listener:
    return text_line if wants_console(log_format) else json_line


def json_line(event: Fields, line: bytes) -> None:
    stderr.write_bytes(line)


def text_line(event: Fields, line: bytes) -> None:
    origin = f"{event['job']} {event['run_id'][:8]} " if "run_id" in event else ""
    text = f"{event['timestamp'][:19]}Z {origin}{event['event']} {describe_event(event)}"
    stderr.write(f"{printable(text)}\n")


def describe_event(event: Fields) -> str:
    if "message" in event:
        return str(event["message"])
    return _pairs({key: value for key, value in event.items() if key not in _HEAD})


def _pairs(fields: Fields) -> str:
    def word(value: Any) -> str:
        if isinstance(value, Mapping):
            return f"({_pairs(value)})"
        return plain(value) if isinstance(value, Decimal) else str(value)

    return " ".join(f"{key}={word(value)}" for key, value in fields.items() if value is not None)
