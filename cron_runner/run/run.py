"""A run's record: its `run_started`, its alerts, and its one `run_finished`."""

import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Self

from msgspec.structs import replace

from cron_runner.agents.transcript import History
from cron_runner.audit.next_command import next_command
from cron_runner.audit.receipt import Receipt
from cron_runner.config.errors import ConfigError
from cron_runner.config.plan import KnownTerms, Plan
from cron_runner.config.schema.jobs import Job
from cron_runner.gateway.alerts import Alerts
from cron_runner.gateway.budgets import RunBudgets
from cron_runner.gateway.meter import Meter
from cron_runner.log.events import Fields, LogError, timestamp
from cron_runner.log.writer import open_log
from cron_runner.notify.notifier import Notifier, Report
from cron_runner.result import RunResult, StopRun, first_cause
from cron_runner.run.claim import Claim, RunRequest
from cron_runner.schedule.slots import MAX_MISSED
from cron_runner.spend.gate import Gate
from cron_runner.spend.ledger import open_ledger
from cron_runner.state.directory import StateDir
from cron_runner.state.renames import find_orphans
from cron_runner.store import pauses, runs
from cron_runner.store.charges import Charges
from cron_runner.store.engine import StoreError
from cron_runner.store.items import MAX_FAILURES


class Run:
    """Leaving the block finishes the run, with `result` or with what an exception comes to."""

    result: RunResult

    def __init__(
        self,
        state: StateDir,
        job: Job,
        request: RunRequest,
        claim: Claim,
        notifier: Notifier,
        events: Sequence[Fields] = (),
    ) -> None:
        """`events` are those that a killed run had logged."""
        self.id = claim.run_id
        self.chain = request.continues.chain if request.continues else self.id
        self.job = job
        self.receipt = Receipt(events, is_brief=True)
        last_seq = max((event["seq"] for event in events), default=0)
        self.log = open_log(state.logs, job.name, self.id, state.secrets, self._hear, last_seq)
        self._state = state
        self._request = request
        self._claim = claim
        self._notifier = notifier
        self._started = time.monotonic()
        self._alerts: Alerts | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        result = _result_of(first_cause(error)) if error else self.result
        self.finish(self.judge(result), round((time.monotonic() - self._started) * 1000))
        return True

    def start(self, plan: Plan, history: History) -> Meter:
        """Log `run_started`, and open the run's ledger with what its earlier runs have spent."""
        state, continues = self._state, self._request.continues
        budgets, known = state.in_budget_zone(plan.budgets), KnownTerms(state.home, plan)
        charges = Charges(state.store, known.usd_rate, self.chain)
        carried = charges.by_server() if continues else {}
        fields = _plan_fields(plan, carried if continues else None)
        if budgets:
            fields["timezone"] = str(budgets[0].zone)
        self.log_start(**fields)
        self.log.flush()  # or a power cut could give the slot back
        self._notifier.ping(self.job, self.log, "start")
        self._report_vanished_run()
        for name, error in plan.skipped.items():
            self.log.warning("server_skipped", server=name, error=str(error))
        for orphan in find_orphans(budgets, known, charges, datetime.now(UTC)):
            self.log.warning("spend_orphaned", **orphan.figures, message=orphan.message)
        sent_before = history.not_to_repeat(has_steps=not plan.model)
        gate = Gate(plan.terms, open_ledger(plan.terms.values(), carried), sent_before)
        run_budgets = RunBudgets(self.job.name, budgets, charges, state.replay, self.log)
        self._alerts = Alerts(charges, self.alert)
        return Meter(gate, run_budgets, self.log, self._alerts, self._request.approver)

    def log_start(self, **plan_fields: Any) -> None:
        """Log `run_started`, and what the claim found wrong with the schedule."""
        request, due = self._request, self._claim.due
        optional = {
            "slot": due.slot and timestamp(due.slot),
            "continues": request.continues and request.continues.run_id,
            "spend_limit_overrides": dict(request.overrides.spend_limits),
            "ask": bool(request.approver),
            "tags": self._state.secrets.scrub_json(self.job.entry.tags),
        }
        fields = {"trigger": request.trigger, "model": None, "limits": {}, **plan_fields}
        self.log.info("run_started", **fields, **{k: v for k, v in optional.items() if v})
        for slot in due.missed:
            self.log.warning("slot_missed", slot=timestamp(slot))
        if due.missed:
            count = f"{len(due.missed)}{' or more' if len(due.missed) == MAX_MISSED else ''}"
            first = due.missed[0].astimezone(self.job.zone).isoformat()
            message = f"Missed slots: {count}, the first at {first}. They will not be run."
            self._notifier.alert(self.job, self.log, "slot_missed", message)
        if self._claim.has_stale_timer:
            self.alert(
                "timer_stale",
                "The job's schedule or timeout has changed since its timer was made, so runs may "
                "be late or missed. Run `cron-runner systemd install` again.",
            )

    def alert(self, event: str, message: str, *, is_shared: bool = False, **fields: Any) -> None:
        """Log an event and send it as a notice, whatever `notify.when` says."""
        self._notifier.alert(self.job, self.log, event, message, is_shared=is_shared)
        write = self.log.error if event == "limit_passed" else self.log.warning
        write(event, **fields, message=message)

    def judge(self, result: RunResult) -> RunResult:
        """Correct an agent's result by the ledger: a passed limit fails, and a refusal counts."""
        if self.job.is_gate and result.is_signalled and not self.receipt.has_unknown_calls:
            result = RunResult("ok")  # which is how some clients hang up
        if (passed := self.receipt.limits_passed) and result.status in ("ok", "refused"):
            return replace(result, status="failed", error="\n".join(passed))
        if result.status == "ok" and self.receipt.refused:
            return replace(result, status="refused")
        return result

    def finish(self, result: RunResult, duration_ms: int) -> None:
        """Log `run_finished`, free the job's lock, and send the notice."""
        pid_file, is_logged = self._claim.pid_file, True
        result = replace(result, run_id=self.id, answer=result.answer or self.saved_answer())
        with self.log.listener_deferred():
            with suppress(StoreError, LogError):
                self._finish_cut_item(result)
                self._count_failure(result)
            try:
                self._log_finish(result, duration_ms)
            except LogError as error:
                result, is_logged = replace(result, status="failed", error=str(error)), False
            if pid_file:
                with suppress(StoreError):  # the next run brings the store up to the log
                    self._state.replay.follow()
            self._state.store.close()
        if pid_file:
            pid_file.release(is_finished=is_logged)
        self.result = result
        if result.status == "ok" and self.receipt.is_idle_gate:
            return  # clients connect each time that they start
        self._notifier.report(self.job, self.log, self._report(result))

    def finish_item(self, result: RunResult, *, has_failed: bool) -> None:
        """Log `item_finished`. Only an item that `has_failed` comes nearer to being set aside."""
        assert self.receipt.batch
        started, state = self.receipt.batch.current or {}, "waiting"
        if result.status == "ok":
            state = "done"
        elif has_failed:
            is_last_try = started["once"] and started["failures"] + 1 >= MAX_FAILURES
            state = "set_aside" if is_last_try else "failed"
        write = self.log.warning if has_failed else self.log.info
        names = {"item": started["item"], "key": started["key"]}
        write("item_finished", **names, status=result.status, state=state, error=result.error)

    def saved_answer(self) -> str:
        """Read the answer from the run's folder. Even a run that was cut short may have one."""
        return self._state.answer_of(self.id) or ""

    def _report_vanished_run(self) -> None:
        """Speak for a run whose host is gone, such as a killed pod, and so will send no notice."""
        run = runs.vanished_before(self._state.store, self.job.name, self.id)
        if run and not (self._state.live / run.run_id).exists():  # or this host is finishing it
            message = (
                f"Run {run.run_id}, of {run.started.astimezone(self.job.zone):%F %R}, left no "
                "result in the store, so its host was probably killed. Its charges still count."
            )
            self.alert("run_vanished", message, previous=run.run_id)

    def _finish_cut_item(self, result: RunResult) -> None:
        """End the item that the run's end has cut short.

        It is to blame only if it had the whole run to itself, and would hold up every later run.
        """
        if (batch := self.receipt.batch) and batch.current:
            is_to_blame = result.status in ("failed", "timed_out") and not batch.states
            self.finish_item(result, has_failed=is_to_blame)

    def _report(self, result: RunResult) -> Report:
        receipt, batch = self.receipt, self.receipt.batch
        details = receipt.summary()
        if command := next_command(receipt, self._state.home.path):
            details.append(f"To go on: {command}")
        details.append(f"Details: cron-runner show {self.id}")
        if not batch:
            return Report(result, details)
        return Report(result, details, bool(batch.states["done"]), batch.needs_attention)

    def _hear(self, event: Fields, line: bytes) -> None:
        self.receipt.add(event)
        self._request.listener(event, line)

    def _count_failure(self, result: RunResult) -> None:
        """Pause a job whose scheduled runs keep spending and then failing."""
        store, job = self._state.store, self.job
        has_progressed = self.receipt.batch and self.receipt.batch.states["done"]
        has_progressed = has_progressed and not self.receipt.limits_passed
        if (result.status == "ok" or has_progressed) and not job.is_gate:
            return pauses.forget_failures(store, job.name)
        if not (self.receipt.has_paid and self._request.is_scheduled and result.exit_code == 1):
            return
        with self._state.replay.transaction():
            if pauses.why_paused(store, job.name) or not store.mark(f"failed {self.id}"):
                return
            failures = pauses.count_failure(store, job.name)
            if 0 < job.entry.pause_after <= failures:
                reason = f"{failures} scheduled runs in a row spent and then failed"
                remedy = f"`cron-runner unpause {job.name}` starts it again"
                message = f"The job is paused: {reason}. {remedy}."
                self.alert("job_paused", message, failures=failures, reason=reason)

    def _log_finish(self, result: RunResult, duration_ms: int) -> None:
        write = {"ok": self.log.info, "skipped": self.log.info, "refused": self.log.warning}
        receipt, standings = self.receipt, self._alerts.standings if self._alerts else []
        optional = {
            "unmetered": receipt.total.is_unmetered,
            "budgets": [standing.figures for standing in standings],
        }
        write.get(result.status, self.log.error)(
            "run_finished",
            status=result.status,
            spend={server: account.figures for server, account in receipt.ledger.items()},
            usd=receipt.total.usd,
            unconverted=receipt.total.unconverted_servers,
            refusals=len(receipt.refused),
            duration_ms=duration_ms,
            error=result.error,
            **{key: value for key, value in optional.items() if value},
        )
        self.log.flush()


def _plan_fields(plan: Plan, carried: Mapping[str, Decimal] | None) -> dict[str, Any]:
    fields: dict[str, Any] = {"model": plan.model and plan.model.label, "limits": plan.limits}
    if plan.agent:
        fields["agent"] = plan.agent.entry.kind
    if plan.has_unmetered_tokens:
        fields["unmetered"] = True
    if carried is not None:
        known = carried.keys() & plan.terms.keys()
        worth = {name: plan.terms[name].in_usd(carried[name]) for name in sorted(known)}
        fields["carried"] = carried
        fields["carried_usd"] = {name: usd for name, usd in worth.items() if usd is not None}
    return fields


def _result_of(error: BaseException) -> RunResult:
    match error:
        case StopRun():
            return error.result
        case ConfigError():
            return RunResult("failed", str(error), is_config_error=True)
        case StoreError() | LogError() | OSError():
            return RunResult("failed", str(error))
    # One line and no traceback, which could carry a secret past the masking.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{frame.filename.rpartition('/')[2]}:{frame.lineno}"
    return RunResult("failed", f"a bug in cron-runner: {type(error).__name__} at {where}: {error}")
