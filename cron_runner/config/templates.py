"""Jinja, for the templates in a job. A value is put in as text, and is never rendered itself."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import jinja2
import jinja2.meta
from jinja2.runtime import Context
from msgspec.structs import replace

from cron_runner.config.errors import ConfigError, Problem
from cron_runner.config.items import as_text, field_of, item_text
from cron_runner.config.parse.files import read_text
from cron_runner.config.parse.nodes import Node
from cron_runner.spend.spelling import suggestion

# A `%` is escaped only where it could pass for an escape, so no two values get the same name.
_NOT_IN_A_NAME = re.compile(r"^\.|[/\\\x00-\x1f\x7f]|%(?=[0-9A-F]{2})")
_AS_TEXT = "if the braces are text, put them between {% raw %} and {% endraw %}"


class Templates:
    def __init__(self) -> None:
        options: dict[str, Any] = {
            "undefined": jinja2.StrictUndefined,
            "keep_trailing_newline": True,
        }
        self._text = _Environment(finalize=_as_text, **options)
        self._path = _Environment(finalize=_as_name, **options)
        self._compiled = lru_cache(None)(jinja2.Environment.from_string)

    def names_in(self, node: Node) -> set[str]:
        return jinja2.meta.find_undeclared_variables(self._text.parse(str(node.value)))

    def problems(self, node: Node, known: Collection[str]) -> Iterator[Problem]:
        """Yield a template's syntax error, or each name in it that is not defined."""
        try:
            unknown = self.names_in(node) - set(known)
        except jinja2.TemplateSyntaxError as error:
            line = str(node.value).split("\n")[error.lineno - 1 :][:1]
            start = re.search(r"\{[{%#].{0,12}", "".join(line))
            message = f"is no template ({error.message}); correct it or, {_AS_TEXT}"
            yield _problem(node, re.escape(start[0]) if start else "", message)
            return
        except RecursionError:
            yield node.problem(f"is nested too deeply for a template; simplify it or, {_AS_TEXT}")
            return
        for name in sorted(unknown):
            remedy = f"; add it under `inputs` or, {_AS_TEXT}"
            if name == "item":
                remedy = "; add `for_each`"
            else:
                remedy = suggestion(name, known, otherwise=remedy)
            yield _problem(node, rf"\{{[{{%][^}}]*\b{name}\b", f"`{name}` is not defined{remedy}")

    def render(
        self, text: str, node: Node, values: Mapping[str, Any], *, is_path: bool = False
    ) -> str:
        """Fill in a template that stands at `node`. In a path, a value is at most one name."""
        try:
            return self._compiled(self._path if is_path else self._text, text).render(values)
        except Exception as error:  # a template can raise whatever Python can
            raise node.error(f"cannot be filled in: {error}") from None


class _Environment(jinja2.Environment):
    """Finds a row's column before any method, so that `item.values` or `item.title` is no bug."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        if not isinstance(obj, dict):
            return super().getattr(obj, attribute)
        if name := field_of(obj, attribute):
            return obj[name]
        if attribute in ("items", "keys", "values", "get"):
            return super().getattr(obj, attribute)
        return self.undefined(f"the item has no `{attribute}`{suggestion(attribute, obj)}")

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, dict) and isinstance(argument, str):
            return self.getattr(obj, argument)
        return super().getitem(obj, argument)


@jinja2.pass_context
def _as_text(context: Context, value: Any) -> str:
    if isinstance(value, jinja2.Undefined):
        return str(value)  # which raises
    if callable(value):
        raise TypeError(f"the item has no column `{value.__name__}`; give `for_each` rows with one")
    return item_text(value) if value is context.get("item") else as_text(value)


@jinja2.pass_context
def _as_name(context: Context, value: Any) -> str:
    return _NOT_IN_A_NAME.sub(lambda found: f"%{ord(found[0]):02X}", _as_text(context, value))


def _problem(node: Node, pattern: str, message: str) -> Problem:
    """Place a problem on the line where the pattern is. YAML may have folded the value's lines."""
    place = node.place
    try:
        lines = read_text(Path(place.file)).split("\n")[place.line - 1 :]
    except ConfigError:
        lines = []
    offset = next((number for number, line in enumerate(lines) if re.search(pattern, line)), 0)
    return Problem(replace(place, line=place.line + offset), message)
