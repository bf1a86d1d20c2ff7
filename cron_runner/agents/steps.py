"""The agent of a job with `steps`: it makes those calls in order, until one does not succeed."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal

from msgspec import Struct

from cron_runner.agents.folder import RunFolder
from cron_runner.agents.tool_calls import Turn
from cron_runner.config.plan import Plan
from cron_runner.config.task import Task
from cron_runner.gateway.gateway import Gateway
from cron_runner.gateway.tools import Tool
from cron_runner.models.turns import Reply, ToolCall, ToolOutput
from cron_runner.result import RunResult
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.arguments import prepare
from cron_runner.spend.prices import Unpriced

_NO_MODEL = "No model drove this run. `--model PROVIDER/NAME` puts one in charge of the prompt."


class Steps(Struct):
    plan: Plan
    task: Task
    folder: RunFolder

    async def run(self, gateway: Gateway) -> RunResult:
        tools = {tool.name: tool for tool in gateway.tools}
        calls, lines, error = list(self._calls()), [], None
        earlier = self.folder.history.step_outputs(calls)
        for number, call in enumerate(calls, start=1):
            output = earlier.get(call.id)
            if output and not self._is_in_doubt(output):
                lines.append(f"{number}. {call.name}: {output.text}")
                continue
            if not output or (call.name in tools and tools[call.name].rule.is_harmless):
                self.folder.note_reply(Reply(calls=[call]))
                [output] = await Turn(self.plan, gateway, self.folder, tools).make([call])
            lines.append(f"{number}. {call.name}: {output.text}")
            if output.outcome == "refused":
                left = [each for each in calls[number - 1 :] if each.id not in earlier]
                self._log_cost_of(left, tools, gateway)
            elif output.outcome != "ok":
                ending = "may have run" if output.outcome == "unknown" else "failed"
                error = f"step {number} ({call.name}) {ending}"
            if output.outcome != "ok":
                break
        if self.plan.job.entry.prompt:
            lines.append(_NO_MODEL)
        return RunResult("failed" if error else "ok", error, "\n".join(lines).strip())

    def _is_in_doubt(self, earlier: ToolOutput) -> bool:
        """Whether to stop at a step that may have run. Only a person's `--continue` passes one."""
        return earlier.outcome == "unknown" and self.folder.history.is_item

    def _calls(self) -> Iterator[ToolCall]:
        seen: Counter[str] = Counter()
        for step, arguments in zip(self.plan.steps, self.task.arguments, strict=True):
            # Ids come from what is written, so a later run knows its steps even in an edited file,
            # or on another date.
            content = json.dumps([step.tool, step.arguments], sort_keys=True)
            digest = hashlib.sha256(content.encode()).hexdigest()[:16]
            seen[digest] += 1
            yield ToolCall(f"{digest}-{seen[digest]}", step.tool, arguments)

    def _log_cost_of(
        self, calls: Sequence[ToolCall], tools: Mapping[str, Tool], gateway: Gateway
    ) -> None:
        """Log what the steps that a refusal has stopped would cost, for the command to go on."""
        costs: defaultdict[str, Decimal] = defaultdict(Decimal)
        for call in calls:
            with suppress(KeyError, Unpriced):
                rule = tools[call.name].rule
                arguments = prepare(call.arguments or {}, rule.forced, rule.schema)
                costs[rule.server] += rule.price.quote(arguments, rule.schema).cost
        usd = (self.plan.terms[server].in_usd(cost) or ZERO for server, cost in costs.items())
        gateway.log.info("steps_left", costs=dict(costs), usd=sum(usd, ZERO))
