"""What a model is told."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

from cron_runner.gateway.tools import Tool
from cron_runner.spend.amounts import against
from cron_runner.spend.budgets import Budget
from cron_runner.spend.ledger import Ledger

REFUSALS = """\
A call that would cross a limit is refused, and does not run. Do not retry it: do what still fits, \
and say what is left undone."""

_SYSTEM = """\
You are running an unattended job. Nobody can answer questions or confirm anything, even where a \
tool says to ask: decide for yourself, and do the task with the tools that you have.
It is {now:%A %Y-%m-%d %H:%M %Z}.

{terms}

{refusals}
End with your answer as plain text. Start it with [FAILED] if the task went wrong for any reason \
but a refusal, or with [SILENT] if all is well and there is nothing to report."""


def system(now: datetime, terms: str) -> str:
    return _SYSTEM.format(now=now, terms=terms, refusals=REFUSALS)


def terms(
    tools: Mapping[str, Tool], ledger: Ledger, budgets: Sequence[Budget], missing: Sequence[str]
) -> str:
    """Describe the prices, the limits and the servers that are missing."""
    prices = [
        f"- {name}: {tool.rule.price.describe(ledger[tool.rule.server].unit)}"
        for name, tool in tools.items()
        if not tool.rule.price.is_free
    ]
    limits = [
        f"- {server}: {against(account.spent, account.limit, account.unit)} used"
        for server, account in ledger.items()
        if account.limit
    ]
    limits += [f"- a budget of {budget.describe()}" for budget in budgets]
    sections = {
        "Prices of each call (other tools are free):": prices,
        "Limits:": limits,
        "These servers could not be loaded:": [f"- {name}" for name in missing],
    }
    return "\n\n".join("\n".join([head, *lines]) for head, lines in sections.items() if lines)


def task(prompt: str, context: Sequence[str], steps_done: Sequence[str]) -> str:
    parts = [prompt, *context]
    if steps_done:
        parts.append(
            "\n".join(["These calls are done and paid for. Do not repeat them:", *steps_done])
        )
    return "\n\n".join(parts)


def continuation(terms: str) -> str:
    return (
        "The operator has continued this run. Finish what is left. Calls that were refused may now "
        f"be tried again; do not repeat those that ran, or may have run.\n\n{terms}"
    )


def lost_results(names: Sequence[str]) -> str:
    calls = [f"- {name}, {count} times" for name, count in Counter(names).items()]
    head = "These calls also ran and are paid for, but their results were lost. Do not repeat them:"
    return "\n".join([f"\n\n{head}", *calls])
