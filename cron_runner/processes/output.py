"""What a child process prints."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from cron_runner.redaction import Secrets


class Output:
    """Drains a pipe in the background and keeps its end, so a flood neither blocks nor grows."""

    def __init__(
        self,
        pipe: IO[bytes] | None,
        max_bytes: int = 2**16,
        on_overflow: Callable[[], None] | None = None,
    ) -> None:
        assert pipe
        self._pipe = pipe
        self._descriptor = pipe.fileno()
        self._max_bytes = max_bytes
        self._end = bytearray()
        self._on_overflow = on_overflow
        self.overflowed = False
        os.set_blocking(self._descriptor, False)
        asyncio.get_running_loop().add_reader(self._descriptor, self._read)

    def text(self) -> str:
        self._read()
        return self._end.decode(errors="replace")

    def last_lines(self, secrets: Secrets) -> str:
        # Scrubbed before it is cut, or half a secret could get through.
        lines = secrets.scrub(self.text()).strip().splitlines()
        kept = [line[:300] for line in lines if not line.lstrip().startswith("at ")]
        return "\n".join(kept[-12:])

    def _read(self) -> None:
        if self._pipe.closed:
            return
        with suppress(BlockingIOError):
            chunk = os.read(self._descriptor, 2**20)
            if not chunk:
                asyncio.get_running_loop().remove_reader(self._descriptor)
                self._pipe.close()
            self.overflowed |= len(self._end) + len(chunk) > self._max_bytes
            if self.overflowed and self._on_overflow:
                self._on_overflow()
            self._end += chunk
            del self._end[: -self._max_bytes]
