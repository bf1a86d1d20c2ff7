"""From a claim to the one ending that every run has."""

import time
import traceback
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from cron_runner.agents.folder import RunFolder
from cron_runner.agents.transcript import Past
from cron_runner.audit.receipt import Receipt
from cron_runner.config.errors import ConfigError
from cron_runner.config.known_terms import KnownTerms
from cron_runner.config.plan import Plan, make_plan
from cron_runner.config.schema.jobs import Job
from cron_runner.gateway.alerts import Alerts
from cron_runner.gateway.meter import Meter
from cron_runner.log.writer import Event, LogError, open_log, timestamp
from cron_runner.notify.notifier import Notices
from cron_runner.result import Ending, Stop
from cron_runner.run.claim import Claim
from cron_runner.run.context import Run
from cron_runner.run.deadline import StopSignals
from cron_runner.run.request import Order
from cron_runner.run.run import Record
from cron_runner.run.work import work
from cron_runner.schedule.slots import MOST_MISSED
from cron_runner.spend.gate import Gate
from cron_runner.spend.ledger import open_ledger
from cron_runner.state.directory import State
from cron_runner.state.expiry import expire_folders
from cron_runner.state.renames import find_orphans
from cron_runner.store.charges import Charges
from cron_runner.store.engine import StoreError


def carry_out(state: State, job: Job, order: Order, claim: Claim, notices: Notices) -> Ending:
    started = time.monotonic()
    if claim.marker:
        claim.marker.exit_after(job.entry.timeout)
    receipt = Receipt()

    def listener(event: Event, line: bytes) -> None:
        receipt.add(event)
        order.listener(event, line)

    log = open_log(state.logs, job.name, claim.run_id, state.secrets, listener)
    record = Record(claim.run_id, job, state, log, notices, claim.marker, receipt)
    with StopSignals(deadline=started + job.entry.timeout) as signals:
        try:
            ending = _perform(record, order, claim, signals)
        except Exception as error:
            ending = _ending_for(error)
        if receipt.limits_passed and ending.status in ("ok", "refused"):
            ending = replace(ending, status="failed", error="\n".join(receipt.limits_passed))
        if ending.status == "ok" and receipt.refusals:
            ending = replace(ending, status="refused")
        ending = record.close(ending, round((time.monotonic() - started) * 1000))
    expire_folders(state, job, datetime.now(UTC))
    return ending


def _ending_for(error: BaseException) -> Ending:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error:
        case Stop():
            return error.ending
        case ConfigError():
            return Ending("failed", str(error), is_config_fault=True)
        case StoreError() | LogError() | OSError():
            return Ending("failed", str(error))
    # One line and no traceback, which could carry a secret past the scrubbing.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{frame.filename.rpartition('/')[2]}:{frame.lineno}"
    return Ending("failed", f"a bug in cron-runner: {type(error).__name__} at {where}: {error}")


def _perform(record: Record, order: Order, claim: Claim, signals: StopSignals) -> Ending:
    state, previous = record.state, order.previous
    if claim.ending:
        _announce(record, order, claim, None, {})
        return claim.ending
    plan = make_plan(state.home, record.job, order.overrides)
    plan = replace(plan, budgets=state.in_budget_zone(plan.budgets))
    known = KnownTerms(state.home, plan)
    charges = Charges(state.store, known.usd_rate, previous.chain if previous else record.run_id)
    carried = charges.by_server() if previous else {}
    _announce(record, order, claim, plan, carried)
    record.log.flush()  # or a power cut could give the slot back
    record.notices.ping(record.job, record.log, "start")
    past, alerts = order.past or Past(), Alerts(charges, record.alert)
    gate = Gate(
        plan.terms,
        open_ledger(plan.terms.values(), carried),
        past.unseen if plan.model else past.unknown,
    )
    meter = Meter(record.job.name, gate, plan.budgets, charges, state.replay, record.log, alerts)
    max_saved = plan.job.entry.max_saved or state.home.entry.max_saved
    with (
        closing(RunFolder(state.runs / record.run_id, state.secrets, past, max_saved)) as folder,
        closing(alerts),
    ):
        folder.note_start(plan, order.overrides, state.home.variables)
        for name, error in plan.selection.skipped.items():
            record.log.warning("server_skipped", server=name, error=str(error))
        plan.require_sound()
        for orphan in find_orphans(plan.budgets, known, charges, datetime.now(UTC)):
            record.log.warning("spend_orphaned", **orphan.figures, message=orphan.message)
        return work(Run(record, order, plan, folder, meter), signals)


def _announce(
    record: Record, order: Order, claim: Claim, plan: Plan | None, carried: dict[str, Decimal]
) -> None:
    terms = plan.terms if plan else {}
    fields: dict[str, Any] = {
        "trigger": order.trigger,
        "model": plan.model.label if plan and plan.model else None,
        "limits": {
            server: {"spend_limit": each.limit, "unit": each.unit} for server, each in terms.items()
        },
    }
    if plan and plan.budgets:
        fields["timezone"] = str(plan.budgets[0].zone)
    if claim.due.slot:
        fields["slot"] = timestamp(claim.due.slot)
    if order.previous:
        fields |= {"continues": order.previous.run_id, "carried": carried}
        worth = {
            name: each.in_usd(carried[name]) for name, each in terms.items() if name in carried
        }
        fields["carried_usd"] = {name: usd for name, usd in worth.items() if usd is not None}
    if order.overrides.spend_limits:
        fields["spend_limit_overrides"] = dict(order.overrides.spend_limits)
    if order.person:
        fields["ask"] = True
    record.log.info("run_started", **fields)
    _report_schedule(record, claim)


def _report_schedule(record: Record, claim: Claim) -> None:
    if missed := claim.due.missed:
        for slot in missed:
            record.log.warning("slot_missed", slot=timestamp(slot))
        count = f"{len(missed)}{' or more' if len(missed) == MOST_MISSED else ''}"
        first = missed[0].astimezone(record.job.zone).isoformat()
        message = f"Missed slots: {count}, the first at {first}. They will not be run."
        record.notices.alert(record.job, record.log, "slot_missed", message)
    if claim.has_stale_timer:
        record.alert(
            "timer_stale",
            "The job's schedule or timeout has changed since its timer was made, so runs may "
            "be late or missed. Run `cron-runner systemd install` again.",
        )
