"""What an agent is given. Each call is checked against its limits, charged, then sent once.

Any number of calls may be in flight. Each server has a queue, and a call is charged when its turn
comes, so calls are charged in the order in which they were made.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from functools import cached_property
from secrets import token_urlsafe
from typing import Any, Self

import anyio

from cron_runner.config.plan import Plan
from cron_runner.config.resolve.model import Model
from cron_runner.gateway.balances import Balances
from cron_runner.gateway.demo import reachable
from cron_runner.gateway.meter import Meter
from cron_runner.gateway.model import MeteredModel
from cron_runner.gateway.servers import Servers, connect
from cron_runner.gateway.tools import Tool
from cron_runner.log.writer import Log
from cron_runner.models.client import ModelClient
from cron_runner.models.turns import OnProgress
from cron_runner.redaction import Secrets
from cron_runner.servers.launch import Launched
from cron_runner.spend.arguments import prepare
from cron_runner.spend.budgets import BudgetStatus
from cron_runner.spend.calls import Call, Charge, Refusal
from cron_runner.spend.terms import Rule
from cron_runner.tool_result import ToolResult

MAX_AT_ONCE = 64
"""For one server that takes parallel calls."""

_STOPPED = ToolResult.saying("not_sent", "The call did not run: the run stopped.")
_REJECTIONS = {
    "unknown_tool": "there is no tool of that name",
    "bad_arguments": "its arguments are no JSON object",
    "tool_gone": "its server no longer offers it",
    "tool_changed": "its server changed the tool while the call waited",
    "server_dead": "its server is gone for good",
}


class Gateway:
    """A run's tools and its model, behind the run's meter."""

    def __init__(self, plan: Plan, servers: Servers, meter: Meter, log: Log) -> None:
        self.instructions: Mapping[str, str] = servers.instructions
        """What each server says of its own use, masked and cut."""
        self.missing_servers = [*plan.skipped, *servers.failures]
        self.ledger = meter.gate.ledger
        self.error: Exception | None = None
        """The first error that stopped the gateway."""
        self.failed = anyio.Event()
        """Set with `error`."""
        self.is_stopped = False
        self.log = log
        self._models: dict[Model, MeteredModel] = {}
        self._servers = servers
        self._connections = servers.connections
        self._meter = meter
        self._gate = meter.gate
        self._balances = Balances(servers.connections, meter, log, self._send)
        self._queues: dict[str, anyio.Semaphore] = {}
        for name, server in plan.servers.items():
            at_once = MAX_AT_ONCE if server.entry.supports_parallel_tool_calls else 1
            self._queues[name] = anyio.Semaphore(at_once, fast_acquire=True)
        self._uncertain: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._unreported: set[tuple[str, str]] = set()

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        plan: Plan,
        launched: Launched,
        meter: Meter,
        log: Log,
        secrets: Secrets,
        on_progress: OnProgress | None,
    ) -> AsyncIterator[Self]:
        """Connect to the plan's servers and its model, for the length of the block."""
        async with connect(plan, launched, secrets) as servers, AsyncExitStack() as stack:
            servers.log_warnings(log)
            servers.require_usable()
            gateway = cls(plan, servers, meter, log)
            await stack.enter_async_context(gateway._balances.watching())
            for model in plan.models:
                client = ModelClient(stack.enter_context(reachable(model)), secrets, on_progress)
                stack.push_async_callback(client.aclose)
                gateway._models[model] = MeteredModel(model, meter, client)
            yield gateway

    async def call(
        self,
        tool: Tool | None,
        arguments: Mapping[str, Any] | None,
        *,
        step: str | None = None,
        before_sending: Callable[[Call], None] | None = None,
    ) -> ToolResult:
        """Send a call, if it is allowed. A refusal is a result too, and is logged already.

        None stands for a tool, or for arguments, that the agent got wrong.
        """
        if tool is None:
            return self._reject(None, "unknown_tool")
        if arguments is None:
            return self._reject(tool.rule, "bad_arguments")
        async with self._queues[tool.rule.server]:
            await self._connections[tool.rule.server].catch_up()
            if not (current := self._servers.current(tool)):
                return self._reject(tool.rule, "tool_gone")
            arguments = current.real_arguments(tool.real_arguments(arguments))
            return await self._call(current, arguments, step, before_sending)

    @property
    def tools(self) -> list[Tool]:
        """The tools on offer. It is a new list whenever they differ, and only then."""
        return self._servers.tools

    async def tools_changed(self) -> None:
        """Wait for the next change of `tools`."""
        await self._servers.changed.wait()

    async def _call(
        self,
        tool: Tool,
        arguments: Mapping[str, Any],
        step: str | None,
        before_sending: Callable[[Call], None] | None,
    ) -> ToolResult:
        rule = tool.rule
        async with self._alone_if_uncertain(rule):
            await anyio.lowlevel.checkpoint_if_cancelled()
            if self.is_stopped:
                return _STOPPED
            if self._connections[rule.server].failure:
                return self._reject(rule, "server_dead")
            await self._balances.before_call(rule)
            call = self._meter.new_call(rule, prepare(arguments, rule.forced, rule.schema), step)
            verdict = await self._meter.admit(call)
            if isinstance(verdict, Refusal):
                return ToolResult.saying("refused", verdict.message)
            if self.is_stopped:  # while it waited for an approval or a hold
                self._meter.cancel(verdict)
                return _STOPPED
            if (now := self._servers.current(tool)) is None or now.rule is not rule:
                self._meter.cancel(verdict)
                return self._reject(rule, "tool_changed" if now else "tool_gone")
            if before_sending:
                with self._meter.cancelled_on_error(verdict):
                    before_sending(verdict.call)
            result = await self._send(verdict)
            # The result is paid for, so the caller gets it to store even if the run is cut short.
            with suppress(anyio.get_cancelled_exc_class()):
                await self._balances.after_call(rule)
                result = await self._connections[rule.server].follow_up(result)
        return result

    def metered(self, model: Model) -> MeteredModel:
        """Return the way to one of the plan's models."""
        return self._models[model]

    def refuse(self, refusal: Refusal) -> Refusal:
        """Log the refusal of a model request, once the agent has found no way around it."""
        return self._meter.refuse(refusal)

    def budgets(self) -> list[BudgetStatus]:
        return self._meter.budgets.statuses()

    def stop(self, error: Exception | None = None) -> None:
        """Send nothing more. The calls in flight are paid for, so they still finish."""
        self.is_stopped = True
        if error and not self.error:
            self.error = error
            self.failed.set()

    def restart(self) -> None:
        """Take calls again, for the next item of a batch."""
        self.is_stopped, self.error, self.failed = False, None, anyio.Event()

    @property
    def has_refused(self) -> bool:
        return bool(self._meter.refusals)

    @property
    def has_dead_server(self) -> bool:
        return any(connection.failure for connection in self._connections.values())

    @cached_property
    def token(self) -> str:
        """What another program must show, to reach the gateway through the run's endpoints."""
        return f"cr-{token_urlsafe(32)}"

    async def _send(self, charge: Charge) -> ToolResult:
        rule = charge.call.rule
        async with self._meter.sending(charge) as finish:
            result = await self._connections[rule.server].call(rule.tool, charge.call.arguments)
            finish |= {"outcome": result.outcome, "result_size": result.size}
            if not rule.price.is_free:
                self._settle(charge, result)
        return result

    def _settle(self, charge: Charge, result: ToolResult) -> None:
        call, rule = charge.call, charge.call.rule
        if result.never_ran:
            return self._meter.refund(charge)
        if result.outcome == "unknown":
            return self._gate.note_unknown(call)
        self._gate.note_result(call, result.digest)
        if not rule.price.reported or result.outcome != "ok":
            return
        if (reported := result.amount_at(rule.price.reported)) is not None:
            self._meter.settle(charge, reported)
        elif (rule.server, rule.tool) not in self._unreported:
            self._unreported.add((rule.server, rule.tool))
            self.log.warning(
                "reported_missing",
                server=rule.server,
                tool=rule.tool,
                path=rule.price.reported,
                message=f"The result of {rule.tool} on '{rule.server}' has no amount at "
                f"'{rule.price.reported}', so its quote stands. Check `reported`.",
            )

    def _alone_if_uncertain(self, rule: Rule) -> AbstractAsyncContextManager[None]:
        """Have calls that may cost more than their quote go one at a time under each limit.

        So a run passes a limit by one call's surprise at most.
        """
        if not (rule.price.reported or self._balances.guards(rule)):
            return nullcontext()
        budgets = self._meter.budgets_over(rule.server)
        if any(budget.server is None for budget in budgets):
            return self._uncertain[""]  # one USD budget spans the servers
        if budgets or self.ledger[rule.server].limit:
            return self._uncertain[rule.server]
        return nullcontext()

    def _reject(self, rule: Rule | None, reason: str) -> ToolResult:
        names = {"server": rule and rule.server, "tool": rule and rule.tool}
        self.log.warning("call_rejected", **names, reason=reason)
        text = f"The call did not run, and cost nothing: {_REJECTIONS[reason]}."
        return ToolResult.saying("not_sent", text)
