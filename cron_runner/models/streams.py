"""Reads a model's server-sent events from chunks of any size. Each event is one `data:` line."""

from typing import Any

from cron_runner.models.turns import ModelError
from cron_runner.spend.json_values import as_json, look_up

MAX_REPLY_BYTES = 32 * 2**20
"""For a plain reply, or for one line of a stream."""


class Lines:
    """Splits chunks into whole lines, each with its ending."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, chunk: bytes, *, is_last: bool = False) -> list[bytes]:
        end = len(chunk) if is_last else max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if not (end or is_last):
            self._rest += chunk
            require_small(self._rest)
            return []
        whole, self._rest = bytes(self._rest) + chunk[:end], bytearray(chunk[end:])
        return whole.splitlines(keepends=True)


def event_in(line: bytes) -> Any:
    """Return the JSON of a `data:` line, or None."""
    return as_json(line[5:]) if line.startswith(b"data:") else None


def require_small(content: bytearray) -> None:
    if len(content) > MAX_REPLY_BYTES:
        reason = f"the reply is over {MAX_REPLY_BYTES // 2**20} MiB"
        raise ModelError(reason, may_be_billed=True, is_final=True)


class UsageFilter:
    """Drops a Chat stream's chunk of usage, which has no choices, if the client did not ask."""

    def __init__(self) -> None:
        self._lines = Lines()

    def passed(self, chunk: bytes, *, is_last: bool) -> bytes:
        lines = self._lines.feed(chunk, is_last=is_last)
        return b"".join(line for line in lines if not _is_only_usage(line))


def _is_only_usage(line: bytes) -> bool:
    event = event_in(line) if b'"usage"' in line else None
    return bool(look_up(event, "usage")) and not look_up(event, "choices")
