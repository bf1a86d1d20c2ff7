"""What the log's writer and its readers agree on."""

import os
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

FORMAT_VERSION = 1

Trigger = Literal["manual", "timer", "serve", "gate"]
Fields = Mapping[str, Any]
"""One event."""
Listener = Callable[[Fields, bytes], None]
"""Is called for each event with its line, once that is in the file."""


class LogError(Exception):
    """The log cannot be written, so nothing more may be sent."""


def new_run_id() -> str:
    return os.urandom(8).hex()


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
