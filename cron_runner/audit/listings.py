"""Single events as rows: refusals, adjustments and grants, and a run's spend beside its limits."""

from collections.abc import Iterator
from decimal import Decimal
from operator import itemgetter
from typing import Any

import msgspec

from cron_runner.log.events import Fields
from cron_runner.log.reader import UNDECODABLE, Event, Spend, is_sane
from cron_runner.spend.amounts import MAX_PLACES, ZERO
from cron_runner.spend.totals import in_usd

Row = dict[str, Any]

_LEAST_LIMIT = Decimal(1).scaleb(-MAX_PLACES)
"""Only a damaged log has a smaller one, and dividing by it could overflow."""
_ORIGIN = ["timestamp", "job", "run", "server"]
REFUSAL_COLUMNS = [*_ORIGIN, "tool", "reason", "cost", "spent", "spend_limit", "unit", "usd"]
ADJUSTMENT_COLUMNS = [*_ORIGIN, "kind", "amount", "unit", "usd", "charged_at", "by", "reason"]


def sane(amount: Decimal | None) -> Decimal:
    """Return the amount, or 0 for one that only a damaged log could hold."""
    return amount if amount and is_sane(amount) else ZERO


def share_of_limit(spent: Decimal, limit: Decimal) -> Decimal:
    return spent / max(limit, _LEAST_LIMIT)


def spent_and_limit(event: Event) -> tuple[Decimal, Decimal]:
    return sane(decode(event.spent, Decimal)), sane(decode(event.spend_limit, Decimal))


def by_time(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=itemgetter("timestamp"))


def refusal_row(event: Event) -> Row:
    spent, limit = spent_and_limit(event)
    return _origin(event) | {
        "tool": event.tool,
        "reason": event.reason,
        "cost": sane(event.cost),
        "spent": spent,
        "spend_limit": limit or None,
        "unit": event.unit,
        "usd": _in_usd(sane(event.cost), event),
    }


def as_adjustment(event: Fields) -> Row | None:
    """Return the audit's row for an adjustment or a grant, and None for any other event."""
    try:
        return adjustment_row(msgspec.convert(event, Event))
    except UNDECODABLE:
        return None


def adjustment_row(event: Event) -> Row | None:
    """Return the row for an adjustment or a grant, and None for any other event."""
    if event.event == "budget_granted":
        # A grant is no spend, so it has no `usd` that a script could add to a total.
        kind, amount, usd = "grant", sane(event.amount), None
    elif event.is_adjustment:
        kind, amount, usd = "adjustment", sane(event.cost), _in_usd(sane(event.cost), event)
    else:
        return None
    return _origin(event) | {
        "kind": kind,
        "amount": amount,
        "unit": event.unit,
        "usd": usd,
        "charged_at": event.charged_at or None,
        "by": event.by,
        "reason": event.reason,
    }


def limited_spend(event: Event) -> Iterator[tuple[str, Spend, Decimal]]:
    """Yield each limited server of a `run_finished`, with its spend and the share of its limit."""
    for server, account in (decode(event.spend, dict[str, Spend]) or {}).items():
        if limit := sane(account.spend_limit):
            account.spent = sane(account.spent)
            yield server, account, share_of_limit(account.spent, limit)


def decode(raw: msgspec.Raw, kind: Any) -> Any:
    """Decode a field that was left raw. Return None if it is absent or of another type."""
    try:
        return msgspec.json.decode(raw, type=kind)
    except UNDECODABLE:
        return None


def _origin(event: Event) -> Row:
    return {
        "timestamp": event.timestamp,
        "job": event.job,
        "run": event.run_id,
        "server": event.server,
    }


def _in_usd(amount: Decimal, event: Event) -> Decimal | None:
    return in_usd(amount, event.unit, None if event.usd is None else sane(event.usd))
