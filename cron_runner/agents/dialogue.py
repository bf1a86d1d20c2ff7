"""Keeps a conversation with a model going, whatever stands in its way.

One move answers most obstacles: open a new conversation that holds the task, the model's notes and
every call so far. It serves a full window, a fallback model, a changed tool list, a continued run
whose history cannot be sent again, and a last request that must be cheap.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

import anyio
from msgspec.structs import replace

from cron_runner.agents import prompts
from cron_runner.agents.folder import RunFolder
from cron_runner.agents.journal import READ_RESULT
from cron_runner.agents.retries import GaveUp, Retries
from cron_runner.config.plan import Plan
from cron_runner.config.resolve.model import Model
from cron_runner.gateway.gateway import Gateway
from cron_runner.gateway.model import Wanted
from cron_runner.gateway.tools import by_alias
from cron_runner.models.conversation import Conversation
from cron_runner.models.turns import ModelError, Reply, ToolOutput
from cron_runner.models.window import Window
from cron_runner.result import StopRun
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.calls import Refusal
from cron_runner.spend.model_pricing import MIN_OUTPUT_TOKENS, Bound

ANSWER_TOKENS = 2048
ANSWER_SUMMARY_BYTES = 8000
"""With `ANSWER_TOKENS`, what ordinary requests leave money for."""
MAX_KEPT_SHARE = Decimal("0.2")
"""Of a small limit, so that the work still gets most of it."""
MAX_OVERFLOWS = 6

Reason = Literal["window", "fallback", "tools", "history", "limit"]


@dataclass
class OutOfMoney(Exception):
    """The model's limit or a budget has no room for a request. The refusal is not logged yet."""

    refusal: Refusal
    text: str = ""
    """What a reply had said when the lowered cap cut it off."""


class Dialogue:
    def __init__(
        self, plan: Plan, gateway: Gateway, folder: RunFolder, task: str, *, is_impatient: bool
    ) -> None:
        self._plan = plan
        self._gateway = gateway
        self._folder = folder
        self._task = task
        self._is_impatient = is_impatient
        self._retries = Retries(plan.models)
        self._windows: dict[Model, Window] = {}
        self._unanswered: Sequence[ToolOutput] = ()
        self._has_replied = False
        self._restart_for: Reason | None = None
        self._last_prompted: Conversation | None = None
        room = gateway.metered(self._retries.model).room()
        self._most_kept = ZERO if room is None else max(room, ZERO) * MAX_KEPT_SHARE
        self._take_tools()

    @property
    def page_size(self) -> int | None:
        """The most characters of one result that the window has room for, if it is known."""
        return self._window.tokens and self._window.room(self._fixed_size) * 2 // 5

    async def begin(self) -> None:
        """Open the first conversation or, in a continued run, take up the last one."""
        history = self._folder.history
        await self._learn_window()
        self._open()
        if history.system:
            earlier = Conversation(self._retries.model, history.system, self._specs)
            if history.can_replay(earlier):
                history.replay(earlier)
                self._conversation = earlier
                return self.add_prompt(prompts.continuation(self._terms(), history.lost_names))
        self._commit("history" if history.system else None)

    def add_prompt(self, text: str) -> None:
        self._conversation.add_prompt(text)
        self._folder.note("prompt", system=self._conversation.system, text=text)

    def add_outputs(self, outputs: Sequence[ToolOutput]) -> None:
        self._unanswered = outputs
        self._conversation.add_outputs(outputs)

    def accept(self, reply: Reply) -> None:
        """Make a reply part of the conversation."""
        self._conversation.add_reply(reply)
        self._folder.note_reply(reply)
        self._unanswered = ()

    async def ask(self, last_prompt: str | None = None) -> Reply:
        """Get the model's next reply. With `last_prompt`, it may call no tool.

        Raises `OutOfMoney`, or `StopRun` once no model can be reached.
        """
        overflows = 0
        while True:
            if reply := await self._make_room(may_call=not last_prompt):
                return reply
            try:
                if last_prompt:
                    reply = await self._request_the_answer(last_prompt)
                else:
                    reply = await self._request(keep=self._cost_of_an_answer())
            except ModelError as error:
                overflows += int(error.is_too_long or bool(error.window))
                if overflows == MAX_OVERFLOWS:
                    remedy = "shorten the prompt, or narrow the tools with `tools.include`"
                    message = f"the task does not fit the model's window ({error.reason}); {remedy}"
                    raise StopRun("failed", message, is_the_tasks_fault=True) from None
                await self._recover(error)
                continue
            if reply.finish != "too_long" or not self._conversation.replies:
                return reply
            self._restart_for = "window"

    @property
    def _window(self) -> Window:
        return self._windows[self._retries.model]

    async def _learn_window(self) -> None:
        model = self._retries.model
        window = self._windows.setdefault(model, Window(None, model.max_output_tokens))
        window.tokens = window.tokens or await self._gateway.metered(model).context_window()

    def _take_tools(self) -> None:
        self._offered = self._gateway.tools
        self.tools = by_alias(self._offered)
        self._specs = [tool.spec(alias) for alias, tool in self.tools.items()]
        if self._specs:
            self._specs.append(READ_RESULT)

    def _terms(self) -> str:
        return prompts.terms(self.tools, self._gateway)

    def _open(self, max_size: int | None = None) -> None:
        """Draft a new conversation, with a summary that is short enough for `max_size` bytes."""
        model, history = self._retries.model, self._folder.history
        system = prompts.system(datetime.now(self._plan.job.zone), self._terms())
        system = f"{system}\n\n{prompts.instructions(self._gateway)}".rstrip()
        if model.is_ollama:  # which drops old messages, but never the system prompt
            system += f"\n\nThe task:\n{self._task}"
        self._fixed_size = Conversation(model, system, self._specs).size + len(self._task)
        self._answer_cost: Decimal | None = None
        room = self._window.room(self._fixed_size) // 2
        while True:
            summary = self._folder.journal.summary(room)
            self._prompt = prompts.opening(self._task, summary, history.lost_names)
            self._conversation = Conversation(model, system, self._specs)
            self._conversation.add_prompt(self._prompt)
            if max_size is None or self._conversation.size <= max_size or room < 500:
                return
            room = min(room, len(summary)) * 3 // 4

    def _commit(self, reason: Reason | None) -> None:
        conversation = self._conversation
        fields = {"system": conversation.system, "text": self._prompt}
        self._folder.note("prompt", **fields, opens=conversation.signature)
        self._restart_for, self._unanswered = None, ()
        if reason:
            self._gateway.log.info(
                "conversation_restarted", reason=reason, model=conversation.model.label
            )

    async def _make_room(self, *, may_call: bool) -> Reply | None:
        """Open a new conversation if one is needed. Return a reply that made calls, not notes."""
        if self._gateway.tools is not self._offered:
            self._take_tools()
            self._restart_for = self._restart_for or "tools"
        conversation = self._conversation
        is_full = conversation.replies and self._window.is_full(conversation.likely_input_tokens)
        if is_full and not self._restart_for:
            self._restart_for = "window"
            has_seen_results = conversation.replies > 1 or self._prompt != self._task
            if may_call and has_seen_results and (reply := await self._request_notes()):
                return reply
        if self._restart_for:
            self._open()
            self._commit(self._restart_for)
        return None

    async def _request_notes(self) -> Reply | None:
        conversation = self._conversation
        conversation.rewind()
        conversation.add_outputs(
            [replace(each, text=prompts.HELD_BACK) for each in self._unanswered]
        )
        conversation.add_prompt(prompts.NOTES)
        self._folder.note("closed")
        with suppress(ModelError, OutOfMoney):  # the summary has enough without them
            reply = await self._request(keep=self._cost_of_an_answer())
            if reply.calls and reply.finish == "complete":
                return reply
            if reply.text.strip():
                self._folder.note("notes", text=reply.text.strip())
        return None

    async def _request_the_answer(self, prompt: str) -> Reply:
        left = self._gateway.metered(self._retries.model).room()
        size = len(prompt) + 100
        same = self._bound(self._conversation.max_input_tokens + size)
        if left is not None and same.worst_case(MIN_OUTPUT_TOKENS) > left:
            self._open(max_size=same.input_within(left, ANSWER_TOKENS) - size)
            if self._bound(self._conversation.size + size).worst_case(MIN_OUTPUT_TOKENS) > left:
                raise GaveUp("refused", "nothing is left for an answer")
            self._commit("limit")
        if self._last_prompted is not self._conversation:
            self._last_prompted = self._conversation
            self.add_prompt(prompt)
        return await self._request(self._conversation.without_calls)

    def _cost_of_an_answer(self) -> Decimal:
        if not (self._most_kept and self._folder.journal.calls):  # no limit, or nothing to sum up
            return ZERO
        if self._answer_cost is None:
            bound = self._bound(self._fixed_size + ANSWER_SUMMARY_BYTES)
            self._answer_cost = min(bound.worst_case(ANSWER_TOKENS), self._most_kept)
        return self._answer_cost

    def _bound(self, input_tokens: int) -> Bound:
        model = self._retries.model
        # Our own history and tools are plain text and functions, so only these can add a cost.
        request = {"model": model.name, **model.params}
        return model.pricing.bound(request, input_tokens, datetime.now(UTC))

    async def _request(
        self, fields: dict[str, object] | None = None, keep: Decimal = ZERO
    ) -> Reply:
        conversation, window = self._conversation, self._window
        model, expected_tokens = conversation.model, conversation.likely_input_tokens
        metered, bound = self._gateway.metered(model), self._bound(conversation.max_input_tokens)
        wanted = Wanted(model.name, model.pricing, bound, window.cap(expected_tokens), keep=keep)
        hold = await metered.hold(wanted)
        if isinstance(hold, Refusal):
            raise OutOfMoney(hold)
        body = conversation.body(hold.cap, {**(fields or {}), **bound.fields(hold.cap)})
        reply = await metered.send(hold, body)
        self._retries.note_success()
        if not self._has_replied:  # some servers know their window only once the model is loaded
            self._has_replied = True
            await self._learn_window()
        if reply.finish == "cut_off" and hold.refusal:
            raise OutOfMoney(hold.refusal, reply.text.strip())
        counted = reply.usage.input_tokens if reply.usage else 0
        if model.is_ollama and window.tokens and counted >= window.tokens - 1:
            raise ModelError("the server cut the request to fit", is_too_long=True)
        if reply.finish == "cut_off" and hold.cap < window.max_cap:
            return replace(reply, finish="too_long")
        return reply

    async def _recover(self, error: ModelError) -> None:
        conversation, window = self._conversation, self._window
        if error.max_cap and error.window:  # the input fits, but not with our cap beside it
            window.shrink(error.window, error.window)
        elif error.max_cap and error.max_cap < window.max_cap:
            window.max_cap = error.max_cap
        elif error.is_too_long:
            tokens = conversation.likely_input_tokens
            window.shrink(tokens, error.window)
            if not conversation.replies and window.is_full(tokens):
                self._restart_for = "window"
        elif error.rejects_history and conversation.replies:
            self._restart_for = "history"
        else:
            is_impatient = self._is_impatient and not (
                self._has_replied or self._folder.history.has_begun
            )
            await anyio.sleep(self._retries.after(error, is_impatient=is_impatient))
            if self._retries.model is not conversation.model:
                await self._learn_window()
                self._restart_for = "fallback"
