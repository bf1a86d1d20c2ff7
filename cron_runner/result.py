"""How a run ends."""

from dataclasses import dataclass

from cron_runner.config.schema.jobs import Status

_EXIT_CODES = {"ok": 0, "failed": 1, "timed_out": 1, "interrupted": 1, "refused": 3, "skipped": 75}
CONFIG_EXIT_CODE = 2


@dataclass(frozen=True)
class Ending:
    status: Status
    error: str | None = None
    answer: str = ""
    is_config_fault: bool = False
    is_busy: bool = False
    """The slot is still due, but another run of the job holds the lock."""

    @property
    def exit_code(self) -> int:
        return CONFIG_EXIT_CODE if self.is_config_fault else _EXIT_CODES[self.status]

    @property
    def is_silent(self) -> bool:
        return self.status == "ok" and self.answer.lstrip().startswith("[SILENT]")


class Stop(Exception):
    """Ends the run from wherever it is raised."""

    def __init__(self, status: Status, error: str, *, is_config_fault: bool = False) -> None:
        super().__init__(error)
        self.ending = Ending(status, error, is_config_fault=is_config_fault)
