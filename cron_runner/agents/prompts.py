"""What a model is told."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from cron_runner.gateway.gateway import Gateway
from cron_runner.gateway.tools import Tool
from cron_runner.spend.amounts import ZERO, against, counted, plain

REFUSALS = """\
A call that would cross a limit is refused, and does not run. Do not retry it: do what still fits, \
and say what is left undone."""

# Only a task may offer [SILENT]: offered it here, a small model says it in place of its answer.
_SYSTEM = """\
You are running an unattended job. Nobody can answer questions or confirm anything, even where a \
tool says to ask: decide for yourself, and do the task with the tools that you have.
It is {now:%A %Y-%m-%d %H:%M %Z}.

{terms}

{refusals}
End with your answer as plain text. Start it with [FAILED] only if the task went wrong, and not \
for a refusal."""

NOTES = """\
This conversation is full, and the work will go on in a new one. Call no tool now. Write the notes \
that you will need there: what you have found, with the facts for your answer, and what is left."""
HELD_BACK = "This result is kept for the new conversation."
LAST_REQUEST = """\
This run is at its limit, so this is your last reply, and you can call no tool. Give your answer \
now, briefly, from what you have, and say what is left undone. Start it with [DONE] only if the \
whole task is done."""
_MAX_EXCERPT = 1000
NO_SUCH_CALL = 'Give the number of a call, as in {"call": 1}. Call 0 lists them.'


def system(now: datetime, terms: str) -> str:
    return _SYSTEM.format(now=now, terms=terms, refusals=REFUSALS)


def terms(tools: Mapping[str, Tool], gateway: Gateway) -> str:
    """Describe the prices, what is left of each limit, and the servers."""
    ledger = gateway.ledger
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
    limits += [
        f"- a budget of {each.describe()}: {plain(max(each.left, ZERO))} left"
        for each in gateway.budgets()
    ]
    sections = {
        "Prices of each call (other tools are free):": prices,
        "Limits:": limits,
        "These servers could not be loaded:": [f"- {name}" for name in gateway.missing_servers],
    }
    return "\n\n".join("\n".join([head, *lines]) for head, lines in sections.items() if lines)


def instructions(gateway: Gateway) -> str:
    """Quote what each server says of its own use."""
    said = gateway.instructions.items()
    return "\n\n".join(f"The server '{name}' says of its own tools:\n{text}" for name, text in said)


def opening(task: str, summary: str, lost: Sequence[str]) -> str:
    """Write a conversation's first prompt. Any but a run's first has a summary of the work."""
    done = "\n\n".join(filter(None, [summary, _lost_results(lost)]))
    if not done:
        return task
    # The task comes late, or a small model loses it behind the results; but not last, or it
    # begins again.
    return (
        f"You have begun a task.\n\n{done}\n\nThe task is:\n{task}\n\nThe calls above are done. "
        "Do what is left, and give the answer that the task asks for."
    )


def continuation(terms: str, lost: Sequence[str]) -> str:
    head = (
        "This task has been continued in a new run, and you may call tools. Finish what is left. "
        "Calls that were refused may now be tried again; do not repeat those that ran, or may "
        "have run."
    )
    return "\n\n".join(filter(None, [head, terms, _lost_results(lost)]))


def already_paid(calls: Sequence[Mapping[str, Any]], lost: Sequence[str]) -> str:
    """Tell an outside agent, whose conversation is gone, what an earlier run of its item bought."""
    lines = []
    for call in calls:
        arguments = json.dumps(call["arguments"], ensure_ascii=False)[:_MAX_EXCERPT]
        result = " ".join(call["parts"])[:_MAX_EXCERPT] if call["outcome"] == "ok" else "unknown"
        lines.append(f"- {call['name']} {arguments}\n  Result: {result}")
    head = (
        "An earlier run began this task. These calls are made and paid for, so go on from their "
        "results. The same call again gets the same result, for free."
    )
    made = "\n".join([head, *lines]) if lines else ""
    return "\n\n".join(filter(None, [made, _lost_results(lost)]))


def ask_again(reason: str) -> str:
    return (
        f"That was no answer ({reason}). Call a tool in the proper way, or give your final answer."
    )


def repeated(number: int, excerpt: str) -> str:
    return f"You made this call before, as call {number}, so it was not bought again:\n{excerpt}"


def _lost_results(names: Sequence[str]) -> str:
    calls = [f"- {name}, {counted(count, 'time')}" for name, count in Counter(names).items()]
    head = "These calls also ran and are paid for, but their results were lost. Do not repeat them:"
    return "\n".join([head, *calls]) if calls else ""
