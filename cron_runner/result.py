"""How a run ends."""

from typing import Literal

from msgspec import Struct

from cron_runner.markers import has_marker

Status = Literal["ok", "refused", "failed", "timed_out", "interrupted", "skipped"]

_EXIT_CODES = {"ok": 0, "failed": 1, "timed_out": 1, "interrupted": 1, "refused": 3, "skipped": 75}
CONFIG_EXIT_CODE = 2
STOPPED_BY = "stopped by"


class RunResult(Struct, frozen=True):
    """A run's status, with its error and its answer."""

    status: Status
    error: str | None = None
    answer: str = ""
    is_config_error: bool = False
    is_busy: bool = False
    """The slot is still due, but another run of the job holds the lock."""
    run_id: str | None = None
    """Set once the run is logged."""

    @property
    def exit_code(self) -> int:
        return CONFIG_EXIT_CODE if self.is_config_error else _EXIT_CODES[self.status]

    @property
    def is_signalled(self) -> bool:
        return self.status == "interrupted" and str(self.error).startswith(STOPPED_BY)

    @property
    def is_silent(self) -> bool:
        return self.status == "ok" and has_marker(self.answer, "SILENT")


class StopRun(Exception):
    """Ends the run from wherever it is raised."""

    def __init__(
        self,
        status: Status,
        error: str,
        *,
        is_config_error: bool = False,
        is_the_tasks_fault: bool = False,
    ) -> None:
        """A batch goes on to its next item after an error that `is_the_tasks_fault`."""
        super().__init__(error)
        self.is_the_tasks_fault = is_the_tasks_fault
        self.result = RunResult(status, error, is_config_error=is_config_error)


def first_cause(error: BaseException) -> BaseException:
    """Return the first exception that is no group. Task groups wrap even a single one."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
