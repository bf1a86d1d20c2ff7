"""Decides, after a failed request, how long to wait and which model to ask next."""

import random
import time
from collections.abc import Sequence

from cron_runner.config.resolve.model import Model
from cron_runner.models.turns import ModelError
from cron_runner.result import StopRun

BACKOFF_SECONDS = 0.5, 2, 6, 10, 20, 30
TRIES_BEFORE_FALLBACK = 3
WAIT_BEFORE_FALLBACK = 20
"""Where a provider asks for a longer wait than this, a fallback takes over at once."""
IMPATIENT_TRIES, IMPATIENT_SECONDS = 4, 20
MAX_BILLED_TRIES = 4
"""For failures that may have been billed, since each of those keeps its hold."""


class GaveUp(StopRun):
    """No model could be reached."""


class Retries:
    """The job's model and its fallbacks, which take turns until `retry_for` has passed."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._models = list(models)
        self._patience = models[0].entry.retry_for
        self.note_success()

    @property
    def model(self) -> Model:
        return self._models[0]

    def note_success(self) -> None:
        self._tries = self._tries_here = self._billed_tries = 0
        self._failing_since: float | None = None
        self._not_before: dict[Model, float] = {}

    def after(self, error: ModelError, *, is_impatient: bool) -> float:
        """Return the seconds to wait before asking `model`, or raise `GaveUp`."""
        now, failed = time.monotonic(), self.model
        self._failing_since = self._failing_since or now
        self._tries += 1
        self._tries_here += 1
        self._billed_tries += int(error.may_be_billed)
        backoff = BACKOFF_SECONDS[min(self._tries, len(BACKOFF_SECONDS)) - 1]
        self._not_before[failed] = now + max(backoff * random.uniform(0.75, 1), error.retry_after)
        is_hopeless = error.is_final or self._billed_tries >= MAX_BILLED_TRIES
        is_slow = (
            self._tries_here >= TRIES_BEFORE_FALLBACK or error.retry_after > WAIT_BEFORE_FALLBACK
        )
        if is_hopeless and len(self._models) == 1:
            raise self._give_up(error)
        if len(self._models) > 1 and (is_hopeless or is_slow):
            self._models = self._models[1:] + ([] if is_hopeless else [failed])
            self._tries_here = self._billed_tries = 0
        if self.model not in self._not_before:  # each model gets a try, however late
            return 0
        ready_at = self._not_before[self.model]
        if ready_at - self._failing_since > self._patience:
            raise self._give_up(error, ", and `retry_for` leaves no time for another try")
        if is_impatient and (
            self._tries >= IMPATIENT_TRIES * len(self._models) or ready_at - now > IMPATIENT_SECONDS
        ):
            raise self._give_up(error)
        return max(ready_at - now, 0)

    def _give_up(self, error: ModelError, why: str = "") -> GaveUp:
        times = f" {self._tries} times" if self._tries > 1 else ""
        message = f"the model failed{times}{why}: {error.reason}"
        return GaveUp("failed", message, is_the_tasks_fault=error.is_about_the_request)
