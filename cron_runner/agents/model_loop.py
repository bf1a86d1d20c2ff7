"""The built-in agent: it asks the model, makes the calls that it wants, and asks again."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import anyio

from cron_runner.agents import prompts
from cron_runner.agents.folder import RunFolder
from cron_runner.agents.tool_calls import make_calls
from cron_runner.config.plan import Plan
from cron_runner.config.resolve.model import Model
from cron_runner.gateway.gateway import Gateway
from cron_runner.gateway.model import MeteredModel, Wanted
from cron_runner.gateway.tools import Tool, by_alias
from cron_runner.models.conversation import Conversation
from cron_runner.models.turns import ModelError, Reply
from cron_runner.result import RunResult, StopRun
from cron_runner.spend.calls import Refusal

MAX_REFUSED_TURNS = 3
MAX_CALLS_A_TURN = 1000
BACKOFF_SECONDS = 0.5, 2, 6
LONGEST_WAIT_SECONDS = 60


@dataclass
class ModelLoop:
    plan: Plan
    model: Model
    folder: RunFolder
    context: Sequence[str]

    async def run(self, gateway: Gateway) -> RunResult:
        tools = by_alias(gateway.tools)
        conversation = self._open_conversation(gateway, tools)
        max_turns, refused_turns = self.plan.job.entry.max_turns, 0
        for _ in range(max_turns):
            reply = await self._ask(gateway.model, conversation)
            if reply.finish != "complete":  # its calls may be incomplete, so none of them runs
                error = f"the model's reply was cut off ({reply.reason})"
                return RunResult("failed", error, reply.text)
            if len(reply.calls) > MAX_CALLS_A_TURN:
                error = f"the model made over {MAX_CALLS_A_TURN:,} calls in one turn"
                return RunResult("failed", error)
            self.folder.note_reply(reply)
            if not reply.calls:
                return _result_of(reply.text.strip())
            outputs = await make_calls(reply.calls, tools, gateway, self.folder)
            conversation.add_outputs(outputs)
            all_refused = all(output.outcome == "refused" for output in outputs)
            refused_turns = refused_turns + 1 if all_refused else 0
            if refused_turns == MAX_REFUSED_TURNS:
                error = f"{refused_turns} turns in a row had only refused calls"
                return RunResult("refused", error)
        return RunResult("failed", f"the model had not finished after max_turns ({max_turns})")

    def _open_conversation(self, gateway: Gateway, tools: Mapping[str, Tool]) -> Conversation:
        job, history = self.plan.job, self.folder.history
        terms = prompts.terms(tools, gateway.ledger, self.plan.budgets, gateway.missing_servers)
        system = history.system or prompts.system(datetime.now(job.zone), terms)
        specs = [tool.spec(alias) for alias, tool in tools.items()]
        conversation = Conversation(self.model, system, specs)
        history.replay(conversation)
        if history.system:
            prompt = prompts.continuation(terms)
        else:
            prompt = prompts.task(job.entry.prompt, self.context, history.sent_in_words)
        if lost := history.lost_calls:
            prompt += prompts.lost_results([call.name for call in lost])
        conversation.add_prompt(prompt)
        self.folder.note("prompt", system=system, text=prompt)
        return conversation

    async def _ask(self, metered: MeteredModel, conversation: Conversation) -> Reply:
        """Get the model's next reply, trying again after a failure that may pass."""
        tries = 0
        while True:
            try:
                return await self._ask_once(metered, conversation)
            except ModelError as error:
                if error.is_final or tries == len(BACKOFF_SECONDS):
                    times = f" {tries + 1} times" if tries else ""
                    raise StopRun("failed", f"the model failed{times}: {error.reason}") from None
                wait = max(BACKOFF_SECONDS[tries] * random.uniform(0.75, 1), error.retry_after)
            tries += 1
            await anyio.sleep(min(wait, LONGEST_WAIT_SECONDS))

    async def _ask_once(self, metered: MeteredModel, conversation: Conversation) -> Reply:
        model = self.model
        body = conversation.body(model.max_output_tokens)
        tokens = conversation.most_input_tokens(len(body))
        # Our own history and tools are plain text and functions, so only these can add a cost.
        request = {"model": model.name, **model.params}
        bound = model.pricing.bound(request, tokens, datetime.now(UTC))
        hold = await metered.hold(Wanted(model.name, model.pricing, bound, model.max_output_tokens))
        if isinstance(hold, Refusal):
            raise StopRun("refused", hold.message)
        if hold.cap != model.max_output_tokens or bound.fields(hold.cap):
            body = conversation.body(hold.cap, bound.fields(hold.cap))
        reply = await metered.send(hold, body)
        conversation.add_reply(reply, len(body))
        return reply


def _result_of(answer: str) -> RunResult:
    if not answer:
        return RunResult("failed", "the model's answer is empty")
    if answer.startswith("[FAILED]"):
        return RunResult("failed", "the model answered that it had failed", answer)
    return RunResult("ok", answer=answer)
