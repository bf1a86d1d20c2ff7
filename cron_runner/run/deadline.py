"""Turns a stop signal or the deadline into a cancellation, so that the run can still end well."""

import asyncio
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import anyio

from cron_runner.result import Stop

_SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGHUP


class StopSignals:
    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._received: str | None = None
        self._cancel: Callable[[], object] | None = None
        self._handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        for number in _SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    @contextmanager
    def cancelling(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        with anyio.move_on_after(self._deadline - time.monotonic()) as scope:
            self._cancel = lambda: loop.call_soon_threadsafe(scope.cancel)
            try:
                self.check()
                yield
            finally:
                self._cancel = None
        if scope.cancelled_caught:
            self.check()
            raise Stop("timed_out", "the run reached its timeout")

    def check(self) -> None:
        if self._received:
            raise Stop("interrupted", f"stopped by {self._received}")

    def _note(self, number: int, _: object) -> None:
        self._received = signal.Signals(number).name
        if self._cancel:
            self._cancel()
