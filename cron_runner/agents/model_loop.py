"""The agent loop."""

from collections.abc import Sequence
from typing import Protocol

from cron_runner.agents.folder import RunFolder
from cron_runner.gateway.gateway import Door
from cron_runner.models.turns import Reply, Result
from cron_runner.result import Ending

MOST_REFUSED_TURNS = 3
MOST_CALLS_A_TURN = 1000


class Agent(Protocol):
    async def respond(self, results: Sequence[Result]) -> Reply: ...


async def converse(agent: Agent, door: Door, folder: RunFolder, max_turns: int) -> Ending:
    results: Sequence[Result] = ()
    refused_turns = 0
    for _ in range(max_turns):
        reply = await agent.respond(results)
        if reply.cut_off:  # its calls may be incomplete, so none of them runs
            return Ending("failed", f"the model's reply was cut off ({reply.cut_off})", reply.text)
        if len(reply.requests) > MOST_CALLS_A_TURN:
            return Ending("failed", f"the model made over {MOST_CALLS_A_TURN:,} calls in one turn")
        folder.note_reply(reply)
        if not reply.requests:
            return _judge(reply.text.strip())
        results = await door.handle(reply.requests)
        all_refused = all(result.outcome == "refused" for result in results)
        refused_turns = refused_turns + 1 if all_refused else 0
        if refused_turns == MOST_REFUSED_TURNS:
            return Ending("refused", f"{refused_turns} turns in a row had only refused calls")
    return Ending("failed", f"the model had not finished after max_turns ({max_turns})")


def _judge(answer: str) -> Ending:
    if not answer:
        return Ending("failed", "the model's answer is empty")
    if answer.startswith("[FAILED]"):
        return Ending("failed", "the model answered that it had failed", answer)
    return Ending("ok", answer=answer)
