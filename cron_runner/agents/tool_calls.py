"""Makes one turn's tool calls side by side, and writes them in the transcript."""

from collections.abc import Mapping, Sequence
from functools import partial

import anyio

from cron_runner.agents.folder import RunFolder
from cron_runner.agents.rendering import render
from cron_runner.gateway.gateway import Gateway
from cron_runner.gateway.tools import Tool
from cron_runner.models.turns import ToolCall, ToolOutput


async def make_calls(
    calls: Sequence[ToolCall],
    tools: Mapping[str, Tool],
    gateway: Gateway,
    folder: RunFolder,
    *,
    are_steps: bool = False,
) -> list[ToolOutput]:
    """Return each call's result as text. An error is raised once the others have finished."""
    outputs: dict[int, ToolOutput] = {}

    async def make(position: int, call: ToolCall) -> None:
        try:
            result = await gateway.call(
                tools.get(call.name),
                call.arguments,
                step=call.id if are_steps else None,
                before_sending=partial(folder.note_sent, position),
            )
            text = render(result, folder.save, folder.secrets)
            outputs[position] = ToolOutput(call.id, result.outcome, text)
            folder.note_output(position, outputs[position])
        except Exception as error:
            gateway.stop(error)

    if len(calls) == 1:  # most turns, which need no task
        await make(0, calls[0])
    else:
        async with anyio.create_task_group() as tasks:
            for position, call in enumerate(calls):
                tasks.start_soon(make, position, call)
    if gateway.error:
        raise gateway.error
    return [outputs[position] for position in range(len(calls))]
