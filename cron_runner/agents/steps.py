"""The agent of a job with `steps`: it makes those calls in order, until one does not succeed."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from cron_runner.agents.folder import RunFolder
from cron_runner.agents.tool_calls import Turn
from cron_runner.config.plan import Plan
from cron_runner.gateway.gateway import Gateway
from cron_runner.models.turns import Reply, ToolCall
from cron_runner.result import RunResult

_NO_MODEL = "No model drove this run. `--model PROVIDER/NAME` puts one in charge of the prompt."


class Steps(Struct):
    plan: Plan
    folder: RunFolder

    async def run(self, gateway: Gateway) -> RunResult:
        tools = {tool.name: tool for tool in gateway.tools}
        lines, error = [], None
        for number, call in self._unsent():
            self.folder.note_reply(Reply(calls=[call]))
            [output] = await Turn(self.plan, gateway, self.folder, tools).make([call])
            lines.append(f"{number}. {call.name}: {output.text}")
            if output.outcome not in ("ok", "refused"):
                error = f"step {number} ({call.name}) failed"
            if output.outcome != "ok":
                break
        lines = lines or ["Every step had already been sent."]
        if self.plan.job.entry.prompt:
            lines.append(_NO_MODEL)
        return RunResult("failed" if error else "ok", error, "\n".join(lines).strip())

    def _unsent(self) -> Iterator[tuple[int, ToolCall]]:
        """Yield the steps that no earlier run of the chain has sent, each with its number."""
        sent, unidentified = self.folder.history.steps_sent, self.folder.history.unidentified
        seen: Counter[str] = Counter()
        for number, step in enumerate(self.plan.steps, start=1):
            # Ids come from the content, so a continued run knows its steps even in an edited file.
            content = json.dumps([step.tool, step.arguments], sort_keys=True)
            digest = hashlib.sha256(content.encode()).hexdigest()[:16]
            seen[digest] += 1
            call = ToolCall(f"{digest}-{seen[digest]}", step.tool, step.arguments)
            if call.id in sent:
                continue
            if call.name in unidentified:
                unidentified.remove(call.name)
            else:
                yield number, call
