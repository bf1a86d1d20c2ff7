"""The process's own stdin, stdout and stderr, none of which may stop or stall a run."""

import io
import os
import select
import sys
from contextlib import suppress

STALL_SECONDS = 5


def open_closed_streams() -> None:
    """Point each closed stream at /dev/null, or the next open file would take its place."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
            os.set_inheritable(getattr(sys, name).fileno(), True)


class Stderr(io.TextIOBase):
    """Writes to stderr, and drops what its reader does not take. The log's file has all of it."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._rest = b""
        """Of a write that stalled. It goes first, so that no line is torn."""
        self._poll = select.poll()
        self._poll.register(2, select.POLLOUT)

    def isatty(self) -> bool:
        return os.isatty(2)

    def write(self, text: str) -> int:
        self.write_bytes(text.encode(errors="replace"))
        return len(text)

    def write_bytes(self, data: bytes) -> None:
        with suppress(OSError):  # the reader has gone
            if self._rest:
                self._rest = self._send(self._rest, seconds=0)
            if not self._rest:
                self._rest = self._send(data, STALL_SECONDS)

    def _send(self, data: bytes, seconds: float) -> bytes:
        """Return what could not be sent. A pipe that is ready takes `PIPE_BUF` without blocking."""
        while data and self._poll.poll(seconds * 1000):
            data = data[os.write(2, data[: select.PIPE_BUF]) :]
        return data


stderr = Stderr()
