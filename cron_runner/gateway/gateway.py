"""The one door: `Door.send` alone sends `tools/call`, and it takes a charge from the meter.

Each server has a lane. A call meets the gate when its turn in the lane comes, so calls are charged
in the order in which the model made them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

import anyio

from cron_runner.gateway.approvals import Approvals
from cron_runner.gateway.balances import Balances
from cron_runner.gateway.tools import Tool
from cron_runner.models.turns import Request, Result
from cron_runner.run.context import Run
from cron_runner.servers.connection import Connection
from cron_runner.spend.arguments import prepare
from cron_runner.spend.calls import Charge, Refusal
from cron_runner.spend.terms import Rule
from cron_runner.tool_result import Answer

MOST_AT_ONCE = 64
"""For one server that takes parallel calls."""


class Door:
    def __init__(
        self, run: Run, tools: Mapping[str, Tool], connections: Mapping[str, Connection]
    ) -> None:
        self._meter, self._folder, self._log = run.meter, run.folder, run.record.log
        self._tools = tools
        self._runs_steps = not run.plan.model
        self._approvals = Approvals(run.meter, run.order.person, self._log)
        self.balances = Balances(connections, run.meter, self._log, self.send)
        self._lanes = {
            name: anyio.Semaphore(
                MOST_AT_ONCE if server.entry.supports_parallel_tool_calls else 1, fast_acquire=True
            )
            for name, server in run.plan.selection.servers.items()
        }
        self._uncertain: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._unreported: set[tuple[str, str]] = set()
        self._faults: list[Exception] = []
        self._is_group = False

    async def handle(self, requests: Sequence[Request]) -> list[Result]:
        results: dict[int, Result] = {}

        async def take(position: int, request: Request) -> None:
            try:
                results[position] = await self._take(position, request)
                self._folder.note_result(position, results[position])
            except Exception as fault:  # calls in flight are paid for, so they may finish
                self._faults.append(fault)

        self._is_group = len(requests) > 1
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
        call = charge.call
        async with self._meter.sending(charge, in_group=self._is_group) as finish:
            answer = await connection.call(call.rule.tool, call.arguments)
            finish["outcome"] = answer.outcome
            if not call.rule.price.is_free:
                self._settle(charge, answer)
        return answer

    def _settle(self, charge: Charge, answer: Answer) -> None:
        call, rule = charge.call, charge.call.rule
        if answer.never_ran:
            return self._meter.refund(charge)
        if answer.outcome == "unknown":
            return self._meter.gate.note_unknown(call)
        self._meter.gate.note_result(call, answer.digest)
        if not rule.price.reported or answer.outcome != "ok":
            return
        if (reported := answer.amount_at(rule.price.reported)) is not None:
            self._meter.settle(charge, reported)
        elif (rule.server, rule.tool) not in self._unreported:
            self._unreported.add((rule.server, rule.tool))
            self._log.warning(
                "reported_missing",
                server=rule.server,
                tool=rule.tool,
                path=rule.price.reported,
                message=f"The result of {rule.tool} on '{rule.server}' has no amount at "
                f"'{rule.price.reported}', so its quote stands. Check `reported`.",
            )

    def _alone_if_uncertain(self, rule: Rule) -> AbstractAsyncContextManager[None]:
        """Calls that may cost more than their quote go one at a time under each limit.

        So a run passes a limit by one call's surprise at most.
        """
        if not (rule.price.reported or self.balances.guards(rule)):
            return nullcontext()
        budgets = self._meter.budgets_over(rule.server)
        if any(budget.server is None for budget in budgets):
            return self._uncertain[""]  # one USD budget spans the servers
        is_limited = budgets or self._meter.gate.ledger[rule.server].limit
        return self._uncertain[rule.server] if is_limited else nullcontext()

    async def _take(self, position: int, request: Request) -> Result:
        if not (tool := self._tools.get(request.name)):
            return self._reject(request, None, "unknown_tool", "there is no tool of that name")
        if request.arguments is None:
            return self._reject(request, tool, "bad_arguments", "its arguments are no JSON object")
        rule = tool.rule
        async with self._lanes[rule.server], self._alone_if_uncertain(rule):
            await anyio.lowlevel.checkpoint_if_cancelled()
            if self._faults:
                return Result(request.id, "not_sent", "The call did not run: the run stopped.")
            if tool.connection.failure:
                return self._reject(request, tool, "server_dead", "its server is gone for good")
            if self.balances.guards(rule):
                await self.balances.before_unlisted_call(rule.server)
            arguments = prepare(request.arguments, rule.forced, rule.schema)
            call = self._meter.new_call(rule, arguments, request.id if self._runs_steps else None)
            verdict = await self._approvals.admit(call)
            if isinstance(verdict, Refusal):
                self._meter.refuse(verdict)
                return Result(request.id, "refused", verdict.message)
            self._folder.note_sent(position, verdict)
            answer = await self.send(verdict, tool.connection)
            text = answer.render(self._folder.save, self._folder.secrets)
            if self.balances.guards(rule):
                await self.balances.after_unlisted_call(rule.server)
        return Result(request.id, answer.outcome, text)

    def _reject(self, request: Request, tool: Tool | None, reason: str, why: str) -> Result:
        server, name = (tool.rule.server, tool.rule.tool) if tool else (None, None)
        self._log.warning("call_rejected", server=server, tool=name, reason=reason)
        return Result(request.id, "not_sent", f"The call did not run, and cost nothing: {why}.")
