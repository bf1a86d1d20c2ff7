"""Cuts the power while calls flow, and holds what the next boot finds to the bill."""

import json
import random
import sys
import time
from collections import Counter
from decimal import Decimal
from itertools import takewhile

from tests.power import jobs

SKIPPED = 75
BREACHES = (
    "calls without a charge",
    "cuts that left `audit` below the bill",
    "cuts that left `budgets` below the bill",
    "cuts that left `budgets` and `audit` apart",
    "slots run twice",
    "commands that failed",
)


class Trial:
    def __init__(self, machine, seed):
        self.done = Counter()
        self.breaches = Counter(dict.fromkeys(BREACHES, 0))
        self._machine = machine
        self._chance = random.Random(seed)
        self._totals = {"audit": Counter(), "budgets": Counter()}
        self._last_calls = []

    def boot(self, slot, *, is_cut):
        """Checks the slot before, and runs this one: up to a random call, or else to its end."""
        machine = self._machine
        with machine.boot(slot):
            if is_cut:
                count = self._chance.randint(1, len(jobs.CALLS))
                machine.wait_for(lambda: len(self._calls(slot)) >= count or self._ending())
                time.sleep(self._chance.uniform(0, 0.05))
            else:
                machine.wait_for(self._ending)
        if slot:
            self._check(machine.reports[0], self._calls_before(slot))
        if ending := self._ending():
            self._expect(ending, code=0)
            self.done["runs that reached their end"] += 1
        if is_cut:
            self.done["cuts"] += 1
        self._last_calls = self._calls(slot)

    def _calls_before(self, slot):
        """What was bought by waking the last slot again."""
        return list(takewhile(lambda line: line != {"slot": slot}, self._machine.bill))

    def _calls(self, slot):
        start = len(self._calls_before(slot)) + 1
        return [line for line in self._machine.bill[start:] if "tool" in line]

    def _ending(self):
        return next((each["run"] for each in self._machine.reports if "run" in each), None)

    def _check(self, report, bought_again):
        received = Counter(call["tool"] for call in self._last_calls)
        charged = Counter(report["charges"])
        self.done["calls received"] += received.total()
        self.done["charges for calls not seen to arrive"] += (charged - received).total()
        self.breaches["calls without a charge"] += (received - charged).total()
        self._check_total("audit", report["audit"], "spent")
        self._check_total("budgets", report["budgets"], "used")
        if self._totals["audit"] != self._totals["budgets"]:
            self.breaches["cuts that left `budgets` and `audit` apart"] += 1
        if bought_again:
            self.breaches["slots run twice"] += 1
        else:
            self._expect(report["wake"], code=SKIPPED)

    def _check_total(self, name, outcome, column):
        """Compares its rise with one slot's bill, so that no older surplus can hide a loss."""
        if not self._expect(outcome, code=0):
            return
        rows = json.loads(outcome["stdout"], parse_float=Decimal)
        totals = Counter({row["server"]: row[column] for row in rows})
        rise = totals - self._totals[name]
        if not rise >= _cost(self._last_calls):
            self.breaches[f"cuts that left `{name}` below the bill"] += 1
        self._totals[name] = totals

    def _expect(self, outcome, code):
        if outcome["code"] != code:
            self.breaches["commands that failed"] += 1
            print(f"Exit code {outcome['code']}, not {code}:\n{outcome['stderr']}", file=sys.stderr)
        return outcome["code"] == code


def _cost(calls):
    cost = Counter()
    for call in calls:
        if "usd" in call:
            cost["model"] += call["usd"]
        else:
            cost["shop"] += jobs.CREDITS
    return cost
