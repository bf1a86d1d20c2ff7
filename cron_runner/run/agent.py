"""Puts the servers, the gate and the model together, and sets the loop going."""

from collections.abc import Mapping
from contextlib import aclosing
from datetime import datetime

from cron_runner.agents import prompts
from cron_runner.agents.model_loop import converse
from cron_runner.agents.steps import StepFailed, Steps
from cron_runner.config.plan import Plan
from cron_runner.config.resolve.model import Model
from cron_runner.gateway.gateway import Door
from cron_runner.gateway.model import MeteredModel
from cron_runner.gateway.servers import Roster, connected
from cron_runner.gateway.tools import Tool, gather_tools
from cron_runner.models.client import Endpoint
from cron_runner.models.conversation import Conversation, too_many_tools
from cron_runner.result import Ending, Stop
from cron_runner.run.context import Run
from cron_runner.servers.launch import Launched
from cron_runner.spend.spelling import closest


async def run_agent(run: Run, launched: Launched, findings: str) -> Ending:
    plan, secrets = run.plan, run.record.state.secrets
    async with connected(plan.selection, launched, secrets) as roster:
        _report_servers(run, roster)
        roster.require_enough()
        tools = gather_tools(plan, roster.connections, secrets)
        require_usable(plan, tools)
        door = Door(run, tools, roster.connections)
        await door.balances.before_run()
        try:
            ending = await _drive(run, door, roster, tools, findings)
            await door.balances.after_run()
        except Stop:
            await door.balances.after_run()
            raise
        finally:
            door.balances.report()
        return ending


async def _drive(
    run: Run, door: Door, roster: Roster, tools: Mapping[str, Tool], findings: str
) -> Ending:
    plan = run.plan
    if not plan.model:
        return await _run_steps(run, door)
    conversation = _open_conversation(run, plan.model, roster, tools, findings)
    async with aclosing(Endpoint(plan.model, run.record.state.secrets)) as endpoint:
        model = MeteredModel(plan.model, conversation, endpoint, run.meter)
        return await converse(model, door, run.folder, plan.job.entry.max_turns)


def require_usable(plan: Plan, tools: Mapping[str, Tool]) -> None:
    """Faults that would otherwise show only after money was spent."""
    if plan.model and (fault := too_many_tools(plan.model, len(tools))):
        raise Stop("failed", fault, is_config_fault=True)
    for number, step in enumerate(() if plan.model else plan.job.entry.steps):
        if step.tool not in tools:
            hint = f"did you mean `{closest(step.tool, tools)}`?"
            node = plan.job.node.find(["steps", number, "tool"])
            raise node.error(f"no tool '{step.tool}' is on offer; {hint}")


async def _run_steps(run: Run, door: Door) -> Ending:
    entry = run.plan.job.entry
    past = run.folder.past
    steps = Steps(entry.steps, past.steps_sent, past.unidentified, has_prompt=bool(entry.prompt))
    try:
        return await converse(steps, door, run.folder, max_turns=len(entry.steps) + 1)
    except StepFailed as failure:
        return Ending("failed", str(failure), failure.report)


def _open_conversation(
    run: Run, model: Model, roster: Roster, tools: Mapping[str, Tool], findings: str
) -> Conversation:
    plan, past = run.plan, run.folder.past
    terms = prompts.terms(
        plan, run.meter.gate.ledger, tools, [*plan.selection.skipped, *roster.failures]
    )
    system = past.system or prompts.system(datetime.now(plan.job.zone), terms)
    conversation = Conversation(model, system, [tool.spec for tool in tools.values()])
    past.replay(conversation)
    if past.system:
        prompt = prompts.continuation(terms)
    else:
        prompt = prompts.task(plan.job, findings, run.record.state.store, past.sent_in_words)
    if lost := past.lost_calls:
        prompt += prompts.lost_results([call.name for call in lost])
    conversation.add_prompt(prompt)
    run.folder.note("prompt", system=system, text=prompt)
    return conversation


def _report_servers(run: Run, roster: Roster) -> None:
    warn = run.record.log.warning
    for name, server in run.plan.selection.servers.items():
        if server.dropped_prices:
            warn("prices_dropped", server=name, tools=server.dropped_prices)
        if server.withheld_variables:
            warn("variables_withheld", server=name, variables=server.withheld_variables)
    for name, failure in roster.failures.items():
        warn("server_skipped", server=name, error=failure)
    for name, connection in roster.connections.items():
        for key, nearest in run.plan.terms[name].unmatched(connection.tools).items():
            warn("cost_key_unmatched", server=name, key=key, closest=nearest)
