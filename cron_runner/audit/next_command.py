"""Builds the command that lets a stopped run go on, with what gets it past its refusals."""

import shlex
from collections import defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from cron_runner.audit.receipt import Receipt
from cron_runner.spend.amounts import ZERO, plain
from cron_runner.spend.terms import MODEL

_LIFTABLE = ("spend_limit", "budget", "untrusted")


def next_command(receipt: Receipt, home: Path | None) -> str | None:
    """Return a shell command, or None where none would work. `home` is added as `--home`."""
    has_begun = receipt.call_count or receipt.batch or "continues" in receipt.start
    if receipt.status in (None, "ok", "skipped") or not has_begun:
        return None
    reasons = {each["reason"] for each in receipt.refused}
    if receipt.status == "refused" and reasons.isdisjoint(_LIFTABLE):
        return None
    if (commands := _grants(receipt)) is None:
        return None
    if str(receipt.end.get("error")).startswith("paused: "):
        commands.append(["cron-runner", "unpause", receipt.job])
    is_outside = "agent" in receipt.start or receipt.start.get("trigger") == "gate"
    if receipt.batch or not is_outside:
        flags = _limit_flags(receipt) + (["--ask"] if "untrusted" in reasons else [])
        commands.append(["run-job", "--continue", receipt.run_id, *flags])
    where = ["--home", str(home)] if home else []
    return " && ".join(shlex.join([*words, *where]) for words in commands) or None


def _wanted(receipt: Receipt) -> tuple[dict[str, Decimal], Decimal]:
    """Return what the calls that did not run would cost, by server and in USD."""
    if left := receipt.steps_left:
        return {name: Decimal(cost) for name, cost in left["costs"].items()}, Decimal(left["usd"])
    costs: defaultdict[str, Decimal] = defaultdict(Decimal)
    usd = ZERO
    for each in receipt.refused:
        if each["reason"] in _LIFTABLE:
            costs[each["server"]] += Decimal(each.get("price", each["cost"]))
            usd += Decimal(each.get("usd", 0))
    return costs, usd


def _limit_flags(receipt: Receipt) -> list[str]:
    (costs, _), flags = _wanted(receipt), []
    for server, account in receipt.ledger.items():
        wanted, limit = account.spent + costs.get(server, ZERO), account.limit or ZERO
        if limit and wanted > limit:
            if server == MODEL or receipt.batch:  # nobody knows how much more they will need
                wanted = max(wanted, 2 * limit)
            flags += ["--spend-limit", f"{server}={plain(wanted)}"]
        elif server in receipt.start.get("spend_limit_overrides", {}):
            flags += ["--spend-limit", f"{server}={plain(limit)}"]
    return flags


def _grants(receipt: Receipt) -> list[list[str]] | None:
    """List the grants that make room. Return None if a budget that takes none is in the way."""
    costs, usd = _wanted(receipt)
    latest = next((each for each in reversed(receipt.refused) if "budgets" in each), None)
    if not latest:  # the logs of release 0.1 do not say which budget it was
        return None if any(each["reason"] == "budget" for each in receipt.refused) else []
    amounts: dict[tuple[str | None, str | None], Decimal] = {}
    for budget in latest["budgets"]:
        job, server, resets_at = budget["job"], budget["server"], budget["resets_at"]
        short = (costs.get(server, ZERO) if server else usd) - Decimal(budget["left"])
        if short <= 0 or (resets_at and datetime.fromisoformat(resets_at) < datetime.now(UTC)):
            continue
        if not resets_at:
            return None
        if receipt.batch or (receipt.start.get("model") and server in (None, MODEL)):
            short += Decimal(budget["spend_limit"])  # for the requests or the items after it
        amounts[job, server] = max(amounts.get((job, server), ZERO), short)
    reason = f"to go on with run {receipt.run_id[:8]}"
    return [
        ["cron-runner", "grant", *_scope(*scope), "--amount", plain(amount), "--reason", reason]
        for scope, amount in amounts.items()
    ]


def _scope(job: str | None, server: str | None) -> list[str]:
    return [*(["--job", job] if job else []), *(["--server", server] if server else [])]
