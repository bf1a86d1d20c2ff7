"""Stands in for a model: it asks for a job's steps, one a turn, and stops at the first setback."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Sequence

from cron_runner.config.schema.jobs import Step
from cron_runner.models.turns import Reply, Request, Result

_NO_MODEL = "No model drove this run. `--model PROVIDER/NAME` puts one in charge of the prompt."


class StepFailed(Exception):
    def __init__(self, reason: str, report: str) -> None:
        super().__init__(reason)
        self.report = report


class Steps:
    def __init__(
        self,
        steps: Sequence[Step],
        already_sent: Collection[str],
        also_sent: Sequence[str],
        has_prompt: bool,
    ) -> None:
        """`already_sent` has ids. `also_sent` names the tools of calls whose id is not known."""
        numbered = enumerate(_requests(steps), start=1)
        waiting = [pair for pair in numbered if pair[1].id not in already_sent]
        for name in also_sent:
            sent = next((pair for pair in waiting if pair[1].name == name), None)
            waiting = [pair for pair in waiting if pair is not sent]
        self._waiting = iter(waiting)
        self._current: tuple[int, Request] | None = None
        self._footer = [_NO_MODEL] if has_prompt else []
        self._lines: list[str] = []

    async def respond(self, results: Sequence[Result]) -> Reply:
        if self._current:
            (number, request), [result] = self._current, results
            self._lines.append(f"{number}. {request.name}: {result.text}")
            if result.outcome == "refused":
                return Reply(self._report())
            if result.outcome != "ok":
                raise StepFailed(f"step {number} ({request.name}) failed", self._report())
        self._current = next(self._waiting, None)
        return Reply(requests=[self._current[1]]) if self._current else Reply(self._report())

    def _report(self) -> str:
        return "\n".join([*(self._lines or ["Every step had already been sent."]), *self._footer])


def _requests(steps: Sequence[Step]) -> list[Request]:
    """Ids come from the content, so a continued run knows its steps even in an edited file."""
    seen: Counter[str] = Counter()
    requests = []
    for step in steps:
        content = json.dumps([step.tool, step.arguments], sort_keys=True)
        digest = hashlib.sha256(content.encode()).hexdigest()[:16]
        seen[digest] += 1
        requests.append(Request(f"{digest}-{seen[digest]}", step.tool, step.arguments))
    return requests
