"""Turns the job's timeout, or a stop signal, into a cancellation, so that the run ends cleanly."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from cron_runner.result import STOPPED_BY, StopRun


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._at = time.monotonic() + seconds
        self._cause: str | None = None
        self._cancel: Callable[[], object] | None = None

    def interrupt(self, cause: str) -> None:
        """End the run now. A signal handler or another thread may call this."""
        self._cause = cause
        if self._cancel:
            self._cancel()

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Cancel the block at the deadline or an interrupt, and then raise `StopRun`."""
        loop = asyncio.get_running_loop()
        with anyio.move_on_after(self._at - time.monotonic()) as scope:
            self._cancel = lambda: loop.call_soon_threadsafe(scope.cancel)
            try:
                self._raise_if_interrupted()
                yield
            finally:
                self._cancel = None
        if scope.cancelled_caught:
            self._raise_if_interrupted()
            raise StopRun("timed_out", "the run reached its timeout")

    def _raise_if_interrupted(self) -> None:
        if self._cause:
            raise StopRun("interrupted", f"{STOPPED_BY} {self._cause}")
