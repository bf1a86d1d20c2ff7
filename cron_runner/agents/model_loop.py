"""The built-in agent: it asks the model, makes the calls that it wants, and asks again."""

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.agents import prompts
from cron_runner.agents.dialogue import Dialogue, OutOfMoney
from cron_runner.agents.folder import RunFolder
from cron_runner.agents.retries import GaveUp
from cron_runner.agents.tool_calls import Turn
from cron_runner.config.plan import Plan
from cron_runner.config.task import Task
from cron_runner.gateway.gateway import Gateway
from cron_runner.markers import has_marker, without_marker
from cron_runner.models.turns import Reply
from cron_runner.result import RunResult

MAX_REFUSED_TURNS = 3
MAX_CALLS_A_TURN = 1000
MAX_NON_ANSWERS = 3


class ModelLoop(Struct):
    plan: Plan
    task: Task
    folder: RunFolder
    is_impatient: bool

    async def run(self, gateway: Gateway) -> RunResult:
        task = self.task.prompt
        dialogue = Dialogue(self.plan, gateway, self.folder, task, is_impatient=self.is_impatient)
        await dialogue.begin()
        try:
            return await self._take_turns(dialogue, gateway)
        except OutOfMoney as stop:
            refused = RunResult("refused", stop.refusal.message, stop.text)
            result = await self._last_request(dialogue, refused)
            if result.status != "ok":
                gateway.refuse(stop.refusal)
            return result

    async def _take_turns(self, dialogue: Dialogue, gateway: Gateway) -> RunResult:
        max_turns, refused_turns = self.plan.job.entry.max_turns, 0
        for _ in range(max(max_turns - 1, 1)):
            reply = await _usable_reply(dialogue)
            if reply.finish != "complete":  # its calls may be incomplete, so none of them runs
                return _unfinished(reply)
            if len(reply.calls) > MAX_CALLS_A_TURN:
                error = f"the model made over {MAX_CALLS_A_TURN:,} calls in one turn"
                return RunResult("failed", error)
            dialogue.accept(reply)
            if not reply.calls:
                return _result_of(reply.text.strip())
            turn = Turn(self.plan, gateway, self.folder, dialogue.tools, dialogue.page_size)
            outputs = await turn.make(reply.calls)
            dialogue.add_outputs(outputs)
            all_refused = all(output.outcome == "refused" for output in outputs)
            refused_turns = refused_turns + 1 if all_refused else 0
            if refused_turns == MAX_REFUSED_TURNS:
                error = f"{refused_turns} turns in a row had only refused calls"
                return await self._last_request(dialogue, RunResult("refused", error))
        out_of_turns = RunResult(
            "failed", f"the model had not finished after max_turns ({max_turns})"
        )
        return await self._last_request(dialogue, out_of_turns) if max_turns > 1 else out_of_turns

    async def _last_request(self, dialogue: Dialogue, unfinished: RunResult) -> RunResult:
        """Ask for an answer now. The run is `ok` only if the model says that it is done."""
        if not self.folder.journal.calls:
            return unfinished
        try:
            reply = await dialogue.ask(prompts.LAST_REQUEST)
        except OutOfMoney as stop:
            return replace(unfinished, answer=stop.text or unfinished.answer)
        except GaveUp:
            return unfinished
        answer = reply.text.strip() if reply.finish in ("complete", "cut_off") else ""
        if reply.finish == "complete" and not reply.calls:
            dialogue.accept(reply)
            if has_marker(answer, "DONE"):
                return _result_of(without_marker(answer, "DONE"))
        return replace(unfinished, answer=answer or unfinished.answer)


async def _usable_reply(dialogue: Dialogue) -> Reply:
    """Get a reply, asking again after one that is neither calls nor an answer."""
    for _ in range(MAX_NON_ANSWERS - 1):
        reply = await dialogue.ask()
        if reply.finish != "no_answer":
            return reply
        if reply.items and not reply.calls:
            dialogue.accept(reply)
        dialogue.add_prompt(prompts.ask_again(reply.reason))
    return await dialogue.ask()


def _unfinished(reply: Reply) -> RunResult:
    if reply.finish == "no_answer":
        return RunResult(
            "failed", f"the model gave no answer in {MAX_NON_ANSWERS} tries: {reply.reason}"
        )
    return RunResult("failed", f"the model's reply was cut off ({reply.reason})", reply.text)


def _result_of(answer: str) -> RunResult:
    if not answer:
        return RunResult("failed", "the model's answer is empty")
    if has_marker(answer, "FAILED"):
        return RunResult("failed", "the model answered that it had failed", answer)
    return RunResult("ok", answer=answer)
