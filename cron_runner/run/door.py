"""The one door: `Door.send` alone sends `tools/call`, and it takes a charge from the gate.

Each server has a lane. A call meets the gate when its turn in the lane comes, so calls are charged
in the order in which the model made them.
"""

from collections.abc import Mapping, Sequence

import anyio

from cron_runner.models.turns import Request, Result
from cron_runner.run.approvals import Approvals
from cron_runner.run.context import Run
from cron_runner.run.toolbox import Tool
from cron_runner.servers.connection import Connection
from cron_runner.servers.results import Answer
from cron_runner.spend.calls import Charge, Refusal
from cron_runner.spend.gate import Gate
from cron_runner.spend.terms import with_forced

MOST_AT_ONCE = 64
"""For one server that takes parallel calls."""


class Door:
    def __init__(self, run: Run, gate: Gate, tools: Mapping[str, Tool]) -> None:
        self._books, self._folder, self._log = run.books, run.folder, run.record.log
        self._gate = gate
        self._tools = tools
        self._approvals = Approvals(gate, run.order.person, self._log)
        self._lanes = {
            name: anyio.Semaphore(
                MOST_AT_ONCE if server.entry.supports_parallel_tool_calls else 1, fast_acquire=True
            )
            for name, server in run.plan.selection.servers.items()
        }
        self._faults: list[Exception] = []

    async def handle(self, requests: Sequence[Request]) -> list[Result]:
        results: dict[int, Result] = {}

        async def take(position: int, request: Request) -> None:
            try:
                results[position] = await self._take(position, request)
                self._folder.note_result(position, results[position])
            except Exception as fault:  # calls in flight are paid for, so they may finish
                self._faults.append(fault)

        if len(requests) == 1:  # most turns, which need no task
            await take(0, requests[0])
        else:
            async with anyio.create_task_group() as tasks:
                for position, request in enumerate(requests):
                    tasks.start_soon(take, position, request)
        if self._faults:
            raise self._faults[0]
        return [results[position] for position in range(len(requests))]

    async def send(self, charge: Charge, connection: Connection) -> Answer:
        call, price = charge.call, charge.call.rule.price
        with self._books.in_flight(charge) as finish:
            answer = await connection.call(call.rule.tool, call.arguments)
            finish["outcome"] = answer.outcome
            if answer.outcome == "unknown" and charge.cost:
                self._gate.unknown.add(call.fingerprint)
            reported = answer.amount_at(price.reported) if price.reported else None
            if reported is not None:
                self._gate.settle(charge, reported)
        return answer

    async def _take(self, position: int, request: Request) -> Result:
        if not (tool := self._tools.get(request.name)):
            return self._reject(request, None, "unknown_tool", "there is no tool of that name")
        if request.arguments is None:
            return self._reject(request, tool, "bad_arguments", "its arguments are no JSON object")
        async with self._lanes[tool.rule.server]:
            await anyio.lowlevel.checkpoint_if_cancelled()
            if self._faults:
                return Result(request.id, "not_sent", "The call did not run: the run stopped.")
            if tool.connection.failure:
                return self._reject(request, tool, "server_dead", "its server is gone for good")
            call = self._books.new_call(tool.rule, with_forced(request.arguments, tool.rule.forced))
            verdict = await self._approvals.admit(call)
            if isinstance(verdict, Refusal):
                self._books.refuse(verdict)
                return Result(request.id, "refused", verdict.message)
            self._folder.note_sent(position, verdict)
            answer = await self.send(verdict, tool.connection)
        text = answer.render(self._folder.save, self._folder.secrets)
        return Result(request.id, answer.outcome, text)

    def _reject(self, request: Request, tool: Tool | None, reason: str, why: str) -> Result:
        server, name = (tool.rule.server, tool.rule.tool) if tool else (None, None)
        self._log.warning("call_rejected", server=server, tool=name, reason=reason)
        return Result(request.id, "not_sent", f"The call did not run, and cost nothing: {why}.")
