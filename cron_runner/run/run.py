"""A run's news and its ending, in the log, the store and the notices."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from cron_runner.audit.receipt import Receipt
from cron_runner.config.schema.jobs import Job
from cron_runner.log.writer import Log, LogError
from cron_runner.notify.notifier import Notices
from cron_runner.result import Ending
from cron_runner.spend.amounts import against
from cron_runner.state.directory import State
from cron_runner.state.pid_file import Marker
from cron_runner.store import pauses
from cron_runner.store.engine import StoreError


@dataclass
class Record:
    run_id: str
    job: Job
    state: State
    log: Log
    notices: Notices
    marker: Marker | None
    receipt: Receipt
    """What the run's events so far come to."""

    def alert(self, event: str, message: str, *, is_shared: bool = False, **fields: Any) -> None:
        """News that the operator must hear, whatever `notify.when` says."""
        self.notices.alert(self.job, self.log, event, message, is_shared=is_shared)
        write = self.log.error if event == "limit_passed" else self.log.warning
        write(event, **fields, message=message)

    def close(self, ending: Ending, duration_ms: int) -> Ending:
        """Log the ending, and free the job's lock. The marker stays if the log fails."""
        is_logged, details = True, self._details()
        with self.log.listener_deferred():
            with suppress(StoreError, LogError):
                self._count_failure(ending)
            try:
                self._log(ending, duration_ms)
                self.log.flush()
            except LogError as error:
                is_logged = False
                ending = replace(ending, status="failed", error=str(error))
            if self.marker:
                with suppress(StoreError):  # the next run brings the store up to the log
                    self.state.replay.follow()
            self.state.store.close()
        if self.marker:
            self.marker.release(has_ending=is_logged)
        self.notices.report(self.job, self.log, ending, details)
        return ending

    def _count_failure(self, ending: Ending) -> None:
        store, job = self.state.store, self.job
        if ending.status == "ok":
            pauses.forget_failures(store, job.name)
        has_paid = any(account.spent for account in self.receipt.ledger.values())
        is_scheduled = self.marker and self.marker.facts.trigger != "manual"
        if not (has_paid and is_scheduled and ending.exit_code == 1):
            return
        with self.state.replay.transaction():
            if pauses.why_paused(store, job.name) or not store.mark(f"failed {self.run_id}"):
                return
            failures = pauses.count_failure(store, job.name)
            if 0 < job.entry.pause_after <= failures:
                reason = f"{failures} scheduled runs in a row spent and then failed"
                remedy = f"`cron-runner unpause {job.name}` starts it again"
                message = f"The job is paused: {reason}. {remedy}."
                self.alert("job_paused", message, failures=failures, reason=reason)

    def _log(self, ending: Ending, duration_ms: int) -> None:
        write = {"ok": self.log.info, "skipped": self.log.info, "refused": self.log.warning}
        receipt = self.receipt
        write.get(ending.status, self.log.error)(
            "run_finished",
            status=ending.status,
            spend={server: account.figures for server, account in receipt.ledger.items()},
            usd=receipt.total.usd,
            unconverted=receipt.total.unconverted_servers,
            refusals=len(receipt.refusals),
            duration_ms=duration_ms,
            error=ending.error,
        )

    def _details(self) -> list[str]:
        receipt = self.receipt
        lines = [*dict.fromkeys(receipt.refusals)][:5]
        for server, account in receipt.ledger.items():
            lines.append(
                f"Spent on {server}: {against(account.spent, account.limit, account.unit)}"
            )
        if receipt.total.usd:
            lines.append(f"Total: {receipt.total.describe()}")
        for (server, tool), count in receipt.unlisted.items():
            lines.append(f"Calls to {server}/{tool}, which has no price: {count}")
        return [*lines, f"Details: cron-runner show {self.run_id}"]
