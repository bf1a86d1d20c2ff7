"""Makes one turn's tool calls side by side, and writes them in the transcript."""

from collections.abc import Mapping, Sequence
from functools import partial

import anyio
from msgspec import Struct

from cron_runner.agents import prompts
from cron_runner.agents.folder import RunFolder
from cron_runner.agents.journal import READ_RESULT, MadeCall, page
from cron_runner.agents.rendering import render
from cron_runner.config.plan import Plan
from cron_runner.config.schema.servers import MAX_RESULT
from cron_runner.gateway.gateway import Gateway
from cron_runner.gateway.tools import Tool
from cron_runner.models.turns import ToolCall, ToolOutput
from cron_runner.spend.arguments import prepare
from cron_runner.spend.calls import Call
from cron_runner.spend.terms import MAX_REPEATS

_REPEATED_EXCERPT = 1000


class Turn(Struct):
    """The calls of the reply that was last noted in the transcript."""

    plan: Plan
    gateway: Gateway
    folder: RunFolder
    tools: Mapping[str, Tool]
    page_size: int | None = None
    """The most of one result that the model's window has room for."""

    async def make(self, calls: Sequence[ToolCall]) -> list[ToolOutput]:
        """Return each call's result as text. An error is raised once the others have finished."""
        outputs: dict[int, ToolOutput] = {}

        async def make_one(position: int, call: ToolCall) -> None:
            try:
                outputs[position] = await self._output(position, call)
            except Exception as error:
                self.gateway.stop(error)

        if len(calls) == 1:  # most turns, which need no task
            await make_one(0, calls[0])
        else:
            async with anyio.create_task_group() as tasks:
                for position, call in enumerate(calls):
                    tasks.start_soon(make_one, position, call)
        if self.gateway.error:
            raise self.gateway.error
        return [outputs[position] for position in range(len(calls))]

    async def _output(self, position: int, call: ToolCall) -> ToolOutput:
        folder, tool = self.folder, self._tool_named(call.name)
        if (free := self._from_the_journal(call, tool)) is not None:
            return folder.note_output(position, free)
        result = await self.gateway.call(
            tool,
            call.arguments,
            step=None if self.plan.model else call.id,
            before_sending=partial(folder.note_sent, position),
        )
        text, size = render(result, folder.files.save, folder.secrets), self._cut_for(tool)
        if len(text) <= size:
            return folder.note_output(position, ToolOutput(call.id, result.outcome, text))
        path = folder.files.save(text.encode(), ".txt")
        shown = (
            page(text, folder.journal.turn[position].number, 0, size)
            if self.plan.model
            else text[:size]
        )
        shown += f"\n[All {len(text):,} characters are in {path}]"
        output = ToolOutput(call.id, result.outcome, shown)
        return folder.note_output(position, output, file=str(path), size=len(text))

    def _tool_named(self, name: str) -> Tool | None:
        """Find a tool, also under a name that has lost its prefix or gained one, if one fits."""
        if tool := self.tools.get(name):
            return tool
        bare = _bare(name)
        fitting = [tool for alias, tool in self.tools.items() if f"__{alias}".endswith(f"__{bare}")]
        return fitting[0] if len(fitting) == 1 else None

    def _cut_for(self, tool: Tool | None) -> int:
        size = self.plan.servers[tool.rule.server].entry.max_result if tool else MAX_RESULT
        return min(size, self.page_size or size)

    def _from_the_journal(self, call: ToolCall, tool: Tool | None) -> ToolOutput | None:
        """Answer `read_result`, or a paid call that the model has forgotten making."""
        journal = self.folder.journal
        if call.arguments is None or not self.plan.model:
            return None
        if not tool and _bare(call.name) == READ_RESULT.name:
            made = journal.call_in(call.arguments)
            size = self._cut_for(self._tool_named(made.name) if made else None)
            if (text := journal.read(call.arguments, size)) is None:
                return ToolOutput(call.id, "not_sent", prompts.NO_SUCH_CALL)
            return ToolOutput(call.id, "ok", text)
        if tool and (made := self._made_before(tool, call.arguments)):
            excerpt = page(journal.text_of(made), made.number, 0, _REPEATED_EXCERPT)
            return ToolOutput(call.id, "ok", prompts.repeated(made.number, excerpt))
        return None

    def _made_before(self, tool: Tool, arguments: Mapping[str, object]) -> MadeCall | None:
        rule, earlier = tool.rule, self.folder.journal.earlier
        is_polled = self.plan.terms[rule.server].max_repeats != MAX_REPEATS
        if not earlier or is_polled or rule.price.is_free:
            return None
        return earlier.get(Call("", rule, prepare(arguments, rule.forced, rule.schema)).fingerprint)


def _bare(name: str) -> str:
    return name.strip().removeprefix("functions.").removeprefix("default_api.").replace("/", "__")
