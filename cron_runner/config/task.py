"""What an agent is asked to do: the job's prompt, steps and `output`, with the values filled in."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from cron_runner.config.errors import ConfigError, Problem
from cron_runner.config.items import MAX_VALUE_BYTES, Item, as_text, item_text
from cron_runner.config.parse.nodes import Node
from cron_runner.config.schema.jobs import Job
from cron_runner.spend.spelling import suggestion

if TYPE_CHECKING:
    from cron_runner.config.templates import Templates

_MARKUP = re.compile(r"\{[{%#]")
_MAX_NAME_BYTES = 255


class Task(Struct, frozen=True):
    prompt: str
    arguments: Sequence[dict[str, Any]]
    """Those of each of the job's steps."""
    output: Path | None
    env: Mapping[str, str]
    """The values, as the job's shell commands and its agent get them."""


class Tasks:
    """Makes the task of a run, or of each of its items."""

    def __init__(self, job: Job, given: Mapping[str, str], work_dir: Path) -> None:
        """`given` are the inputs from the command line."""
        self._job = job
        self._given = given
        self._is_templated = job.node.sets("inputs", "for_each")
        today = f"{datetime.now(job.zone):%F}"
        self._values: dict[str, Any] = {"date": today, "job": job.name, **job.entry.inputs, **given}
        written = job.entry.output or ""
        fixed = os.path.dirname(_MARKUP.split(written)[0])
        self.output_folder = work_dir / os.path.expanduser(fixed)
        """The part of `output` that no value can change."""
        self._output_name = written.removeprefix(fixed)

    @cached_property
    def env(self) -> dict[str, str]:
        values = self._values if self._is_templated else {}
        return {_variable(name): as_text(value) for name, value in values.items()}

    @cached_property
    def has_output_for_each(self) -> bool:
        """Whether each item has a file of its own, and not the batch as a whole."""
        node = self._job.node["output"]
        return _has_markup(node) and "item" in self._templates.names_in(node)

    def problems(self) -> Iterator[Problem]:
        """Yield what is wrong with the templates, and with the inputs that were given."""
        job = self._job
        known = [*self._values, *(["item"] if job.node.sets("for_each") else [])]
        if not (job.problems or job.is_gate):  # or a name may only seem undefined
            for node in self._template_nodes():
                yield from self._templates.problems(node, known)
        for name, text in self._given.items():
            if name not in job.entry.inputs:
                hint = suggestion(name, job.entry.inputs, otherwise="; add it under `inputs`")
                yield from ConfigError.in_option("--input", f"no input '{name}'{hint}").problems
            if len(os.fsencode(text)) > MAX_VALUE_BYTES:
                message = f"'{name}' is over {MAX_VALUE_BYTES:,} bytes; pass a file's name instead"
                yield from ConfigError.in_option("--input", message).problems
        if job.entry.schedule:
            yield from self._missing("a timer cannot give it one; write a default")

    def unrendered(self) -> Iterator[Problem]:
        """Yield a warning for each value that is put where no template is filled in."""
        node, names = self._job.node, "|".join([*self._values, "item"])
        places = node["precheck"], node["verify"], node["for_each"]["command"], node["agent"]
        use = re.compile(rf"\{{\{{ *({names})\b")
        for each in (each for place in places for each in place.walk()):
            if isinstance(each.value, str) and (found := use.search(each.value)):
                yield each.problem(f'is no template; write "${_variable(found[1])}" in a shell')

    @property
    def has_all_inputs(self) -> bool:
        return not any(self._missing(""))

    def require_inputs(self) -> None:
        if missing := list(self._missing("give it with --input {}=VALUE")):
            raise ConfigError(*missing)

    def task(self, item: Item | None = None) -> Task:
        """Fill in the templates. Raises `ConfigError` for a value that they cannot take."""
        values, env = self._values, self.env
        if not item:
            return self._task(values, env, is_item=False)
        try:
            env = env | {_variable("item"): item_text(item.value)}
            return self._task(values | {"item": item.value}, env, is_item=True)
        except ConfigError as error:
            [problem] = error.problems
            message = f"for the item {item.label!r:.80}, it {problem.message}"
            raise ConfigError.at(problem.place, message) from None

    def _task(self, values: Mapping[str, Any], env: Mapping[str, str], *, is_item: bool) -> Task:
        job = self._job
        has_output = job.entry.output and self.has_output_for_each == is_item
        output = self._output(values) if has_output else None
        arguments = [step.arguments for step in job.entry.steps]
        if not self._is_templated:
            return Task(job.entry.prompt, arguments, output, env)
        for number, written in enumerate(arguments):
            node = job.node.find(["steps", number, "arguments"])
            arguments[number] = self._filled(written, node, values)
        prompt = self._filled(job.entry.prompt, job.node["prompt"], values)
        return Task(prompt, arguments, output, env)

    def run_output(self) -> Path | None:
        """Return the file for the answer of a whole batch, if `output` names one."""
        if self._job.entry.output and not self.has_output_for_each:
            return self._output(self._values)
        return None

    @cached_property
    def _templates(self) -> "Templates":
        from cron_runner.config.templates import Templates  # Jinja is slow to import

        return Templates()

    def _template_nodes(self) -> Iterator[Node]:
        node = self._job.node
        roots = [node["output"]]
        if self._is_templated:
            roots += [node["prompt"], *(step["arguments"] for step in node["steps"].listed)]
        return (each for root in roots for each in root.walk() if _has_markup(each))

    def _missing(self, remedy: str) -> Iterator[Problem]:
        for name, default in self._job.entry.inputs.items():
            if default in (None, "") and name not in self._given:
                node = self._job.node["inputs"][name]
                yield node.problem(f"has no value; {remedy.format(name)}", is_missing=True)

    def _filled(self, written: Any, node: Node, values: Mapping[str, Any]) -> Any:
        if isinstance(written, dict):
            return {k: self._filled(each, node.find([k]), values) for k, each in written.items()}
        if isinstance(written, list):
            return [self._filled(each, node.find([n]), values) for n, each in enumerate(written)]
        if isinstance(written, str) and _MARKUP.search(written):
            return self._templates.render(written, node, values)
        return written

    def _output(self, values: Mapping[str, Any]) -> Path:
        node, name = self._job.node["output"], self._output_name
        if _MARKUP.search(name):
            name = self._templates.render(name, node, values, is_path=True)
        parts = name.split("/")
        if parts[-1] in ("", ".") or ".." in parts:
            raise node.error(f"comes to {name!r:.80}, which is no file in its folder; name one")
        if any(len(os.fsencode(part)) > _MAX_NAME_BYTES for part in parts):
            remedy = "shorten the value, as with `{{ item | truncate(80) }}`"
            raise node.error(f"comes to a name of over {_MAX_NAME_BYTES} bytes; {remedy}")
        return self.output_folder.joinpath(*parts)


def _has_markup(node: Node) -> bool:
    return isinstance(node.value, str) and bool(_MARKUP.search(node.value))


def _variable(name: str) -> str:
    return f"CRON_RUNNER_INPUT_{name.upper()}"
