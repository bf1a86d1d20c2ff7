"""A run's news and its ending, in the log, the store and the notices."""

from dataclasses import dataclass, field, replace
from typing import Any

from cron_runner.config.jobs import Job
from cron_runner.events import Log, LogError
from cron_runner.run.ending import Ending
from cron_runner.run.marker import Marker
from cron_runner.run.notices import Notices
from cron_runner.run.state import State
from cron_runner.spend.amounts import against, plain
from cron_runner.spend.ledger import Ledger
from cron_runner.store import pauses, runs
from cron_runner.store.engine import StoreError


@dataclass
class Record:
    run_id: str
    job: Job
    state: State
    log: Log
    notices: Notices
    marker: Marker | None
    ledger: Ledger = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)
    """Their messages."""

    def alert(self, event: str, message: str, *, is_shared: bool = False, **fields: Any) -> None:
        """News that the operator must hear, whatever `notify.when` says."""
        self.log.warning(event, **fields, message=message)
        self.notices.alert(self.job, self.log, event, message, is_shared=is_shared)

    def close(self, ending: Ending, duration_ms: int, *, is_logged: bool = False) -> Ending:
        """The marker stays until both the store and the log have the ending."""
        is_complete = True
        try:
            self._store(ending)
        except (StoreError, LogError):
            is_complete = False
        self.state.store.close()  # which frees the job's lock
        try:
            if not is_logged:
                self._log(ending, duration_ms)
        except LogError as error:
            is_complete = False
            ending = replace(ending, status="failed", error=str(error))
        if self.marker:
            self.marker.release(has_ending=is_complete)
        if not is_logged:
            self.notices.report(self.job, self.log, ending, self._details())
        return ending

    def _store(self, ending: Ending) -> None:
        store, job = self.state.store, self.job
        if not self.marker:
            return
        paid = [account for account in self.ledger.values() if account.spent]
        spend = ", ".join(f"{plain(account.spent)} {account.unit}" for account in paid)
        answer = ending.answer if ending.status == "ok" and not ending.is_silent else None
        counts = paid and ending.exit_code == 1 and self.marker.facts.trigger != "manual"
        with store.transaction():
            is_first = runs.finish(store, self.run_id, ending.status, spend, answer or None)
            if ending.status == "ok":
                pauses.forget_failures(store, job.name)
            if not (is_first and counts) or pauses.why_paused(store, job.name):
                return
            failures = pauses.count_failure(store, job.name)
            if not 0 < job.entry.pause_after <= failures:
                return
            reason = f"{failures} scheduled runs in a row spent and then failed"
            pauses.pause(store, job.name, reason)
        remedy = f"`cron-runner unpause {job.name}` starts it again"
        self.alert("job_paused", f"The job is paused: {reason}. {remedy}.", failures=failures)

    def _log(self, ending: Ending, duration_ms: int) -> None:
        write = {"ok": self.log.info, "skipped": self.log.info, "refused": self.log.warning}
        spend = {
            server: {"spent": account.spent, "spend_limit": account.limit, "unit": account.unit}
            for server, account in self.ledger.items()
        }
        write.get(ending.status, self.log.error)(
            "run_finished",
            status=ending.status,
            spend=spend,
            refusals=len(self.refusals),
            duration_ms=duration_ms,
            error=ending.error,
        )

    def _details(self) -> list[str]:
        spend = [
            f"Spent on {server}: {against(account.spent, account.limit, account.unit)}"
            for server, account in self.ledger.items()
        ]
        refusals = [*dict.fromkeys(self.refusals)][:5]
        return [*refusals, *spend, f"Details: cron-runner show {self.run_id}"]
