"""Single events as rows: refusals, adjustments and grants, and how near a run came to a limit."""

from collections.abc import Iterator
from decimal import Decimal
from operator import itemgetter
from typing import Any

import msgspec

from cron_runner.log.events import Fields
from cron_runner.log.reader import UNDECODABLE, Event, Spend, is_sane
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.totals import in_usd

Row = dict[str, Any]

_ORIGIN = ["timestamp", "job", "run", "server"]
REFUSAL_COLUMNS = [*_ORIGIN, "tool", "reason", "cost", "spent", "spend_limit", "unit", "usd"]
ADJUSTMENT_COLUMNS = [*_ORIGIN, "kind", "amount", "unit", "usd", "charged_at", "by", "reason"]


def sane(amount: Decimal | None) -> Decimal:
    """Return the amount, or 0 for one that only a damaged log could hold."""
    return amount if amount and is_sane(amount) else ZERO


def by_time(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=itemgetter("timestamp"))


def refusal_row(event: Event) -> Row:
    return _origin(event) | {
        "tool": event.tool,
        "reason": event.reason,
        "cost": sane(event.cost),
        "spent": sane(_decode(event.spent, Decimal)),
        "spend_limit": sane(_decode(event.spend_limit, Decimal)) or None,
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


def limit_rows(event: Event) -> Iterator[Row]:
    """Yield a row for each limited server of a `run_finished`."""
    for server, account in (_decode(event.spend, dict[str, Spend]) or {}).items():
        if limit := sane(account.spend_limit):
            spent = sane(account.spent)
            run = {"day": event.timestamp[:10], "status": event.status, "server": server}
            figures = {"spent": spent, "spend_limit": limit, "unit": account.unit}
            yield _origin(event) | run | figures | {"share": spent / limit}


def _origin(event: Event) -> Row:
    return {
        "timestamp": event.timestamp,
        "job": event.job,
        "run": event.run_id,
        "server": event.server,
    }


def _in_usd(amount: Decimal, event: Event) -> Decimal | None:
    return in_usd(amount, event.unit, None if event.usd is None else sane(event.usd))


def _decode(raw: msgspec.Raw, kind: Any) -> Any:
    try:
        return msgspec.json.decode(raw, type=kind)
    except UNDECODABLE:
        return None
