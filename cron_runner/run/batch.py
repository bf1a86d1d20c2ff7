"""Works through a job's items, one after another, as one run with one ledger.

An item's own failure does not stop the batch. What would meet every other item too does: a limit,
the timeout, a model that cannot be reached, or many failures in a row.
"""

from collections import deque
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from cron_runner.agents.folder import RunFolder
from cron_runner.config.errors import ConfigError
from cron_runner.config.items import Item
from cron_runner.config.task import Task
from cron_runner.result import RunResult, StopRun
from cron_runner.run.backlog import Backlog
from cron_runner.run.run import Run
from cron_runner.run.worker import Worker
from cron_runner.spend.calls import Refusal
from cron_runner.state.directory import item_folder
from cron_runner.store.items import ItemCall

if TYPE_CHECKING:
    from cron_runner.gateway.gateway import Gateway

MAX_FAILURES_IN_A_ROW = 10
"""Among the items that had not failed before."""


class Batch:
    def __init__(self, run: Run, worker: Worker, backlog: Backlog, folder: RunFolder) -> None:
        self._run = run
        self._worker = worker
        self._backlog = backlog
        self._folder = folder
        self._log = run.log
        self._tasks = worker.plan.tasks
        self._due: deque[Item] = deque()
        self._outputs: set[int] = set()
        self._failed = self._failed_in_a_row = 0
        self._is_silent = True
        self._stop: RunResult | None = None

    async def work_through(self, items: Sequence[Item]) -> RunResult:
        due, done = self._backlog.sort(items)
        self._due, output = deque(due), self._tasks.run_output()
        is_once = self._backlog.is_once
        self._log.info("batch_started", items=len(items), due=len(due), done=done, once=is_once)
        if not due:
            return RunResult("skipped", "no item is waiting")
        self._require_a_task()
        while self._due and not self._stop:  # again only if a server has died
            async with self._worker.gateway() as gateway:
                await self._take_items(gateway)
        result = self._run.judge(self._result())
        return self._worker.write(self._folder.answer_path, output, result)

    def _require_a_task(self) -> None:
        """Raise for a template that fits no item. That is the job's fault, and not theirs."""
        errors: list[ConfigError] = []
        for item in self._due:
            try:
                self._tasks.task(item)
                return
            except ConfigError as error:
                errors = errors or [error]
        raise errors[0]

    async def _take_items(self, gateway: "Gateway") -> None:
        while self._due and not self._stop:
            await anyio.lowlevel.checkpoint()  # for the timeout, since an item may never wait
            await self._take(self._due.popleft(), gateway)
            if gateway.has_dead_server:
                return

    async def _take(self, item: Item, gateway: "Gateway") -> None:
        backlog, meter = self._backlog, self._worker.meter
        current, calls = backlog.current(item, self._run.id), backlog.calls_of(item)
        history, failures = backlog.history_of(item, calls), backlog.failures_of(item)
        sent_before = history.not_to_repeat(has_steps=bool(self._worker.plan.steps))
        path = item_folder(self._folder.path, item.key)
        with self._log.about_item(current.name), meter.for_item(current, sent_before):
            self._log.info("item_started", key=item.key, once=backlog.is_once, failures=failures)
            self._report_unknown(current.name, calls)
            with closing(self._folder.for_item(path, history)) as folder:
                result = await self._attempt(item, folder, gateway)
            if result.answer and not result.is_silent:
                self._folder.add_to_answer(f"== {current.name} ==\n{result.answer}\n\n")
            self._is_silent &= result.is_silent
            self._finish(result, meter.refusals, is_new=not failures)

    async def _attempt(self, item: Item, folder: RunFolder, gateway: "Gateway") -> RunResult:
        gateway.restart()
        try:
            task = self._task(item)
        except ConfigError as error:
            return RunResult("failed", str(error))
        try:
            result = await self._worker.attempt(task, folder, gateway)
        except StopRun as stop:
            if not stop.is_the_tasks_fault:
                raise
            return stop.result
        if result.status == "ok" and gateway.has_refused:
            result = replace(result, status="refused")
        return await self._worker.conclude(task, folder, result)

    def _task(self, item: Item) -> Task:
        task = self._tasks.task(item)
        if task.output:
            self._claim_output(task.output)
        return task

    def _claim_output(self, output: Path) -> None:
        if hash(output) in self._outputs:
            message = f"an earlier item has the file {output} too; put more of the item in its name"
            raise self._run.job.node["output"].error(message)
        self._outputs.add(hash(output))

    def _report_unknown(self, item: str, calls: Sequence[ItemCall]) -> None:
        for call in calls:
            if call.is_unknown and call.is_paid:
                server, _, tool = call.name.partition("/")
                message = (
                    f"Unknown: {item}: an earlier call to {call.name} may have run, so it is not "
                    "sent again. If the vendor has no record of it, `--redo` the item."
                )
                self._log.warning("call_unknown", server=server, tool=tool, message=message)

    def _finish(self, result: RunResult, refusals: Sequence[Refusal], *, is_new: bool) -> None:
        """Log how an item ended, and decide whether the batch goes on."""
        limit = next((each for each in refusals if each.is_for_the_run), None)
        has_failed = result.status != "ok" and (not limit or limit.can_never_fit)
        if refusals and result.status == "refused":
            result = replace(result, error=result.error or (limit or refusals[0]).message)
        self._run.finish_item(result, has_failed=has_failed)
        if result.status == "failed" and not limit:
            self._failed += 1
        if not has_failed:
            self._failed_in_a_row = 0
        elif is_new:
            self._failed_in_a_row += 1
        if (limit and result.status != "ok") or self._run.receipt.limits_passed:
            self._stop = RunResult("refused")
        elif self._failed_in_a_row == MAX_FAILURES_IN_A_ROW and self._due:
            error = f"{MAX_FAILURES_IN_A_ROW} items in a row failed, so the rest were not tried"
            self._stop = RunResult("failed", error)

    def _result(self) -> RunResult:
        answer = "[SILENT]" if self._is_silent else self._run.saved_answer()
        result = replace(self._stop or RunResult("ok"), answer=answer)
        if self._failed and not result.error:
            return replace(result, status="failed", error=f"{self._failed:,} of the items failed")
        return result
