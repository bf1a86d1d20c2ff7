"""`${VAR}` in settings, and where the values come from."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.parse.files import read_text
from cron_runner.config.parse.nodes import Node
from cron_runner.redaction import Secrets

REFERENCE = re.compile(r"\$\{(?:(?P<source>env|input):)?(?P<name>[\w./-]+)(?::-(?P<or>[^}]*))?\}")


class Variables:
    """Looks up variables in the environment, then systemd's credentials, then `.env`."""

    def __init__(self, home: Path, dotenv: dict[str, str] | None = None) -> None:
        """`dotenv` stands in for a `.env` that cannot be read."""
        self.dotenv_path = home / ".env"
        self.dotenv = _read_dotenv(self.dotenv_path) if dotenv is None else dotenv
        credentials = _read_credentials()
        self.secrets = Secrets()
        for name, value in (self.dotenv | credentials).items():
            self.secrets.add_if_random(name, value)
        self._values = self.dotenv | credentials | dict(os.environ)
        self._context = {"userHome": os.path.expanduser("~"), "pathSeparator": "/", "/": "/"}
        self._context |= workspace(home)
        self.used: set[str] = set()
        """The names that have been looked up, so that a unit can be given them."""

    def get(self, name: str) -> str | None:
        self.used.add(name)
        value = self._values.get(name)
        if value:
            self.secrets.add_if_random(name, value)
        return value

    def peek(self, name: str) -> str | None:
        """Return a variable's value, without noting that the job needs it."""
        return self._values.get(name)

    def expand(self, node: Node, context: Mapping[str, str] | None = None) -> Node:
        """Replace each `${VAR}`. An unset one marks the value that needs it as faulty."""
        known = {**self._context, **(context or {})}
        return node.with_text(lambda each, text: self._expand(each, text, known))

    def _expand(self, node: Node, text: str, known: Mapping[str, str]) -> Node:
        unset = []

        def value_of(reference: re.Match[str]) -> str:
            name = reference["name"]
            if reference["source"] == "input":  # VS Code would ask; here nobody can answer
                name = re.sub(r"\W", "_", name).upper()
            value = known.get(name) or self.get(name)
            if not value and reference["or"] is not None:
                return reference["or"]
            if value is None:
                unset.append(name)
            return value or ""

        expanded, references = REFERENCE.subn(value_of, text)
        if unset:
            return replace(node, fault=self.unset(unset[0]), is_expanded=True)
        return replace(node, value=expanded, is_expanded=True) if references else node

    def as_references(self, text: str) -> str:
        """Write each secret variable's value in the text as `${NAME}`, so that it can be stored."""
        for name in sorted(self.secrets.names & self._values.keys()):
            if value := self._values[name]:
                text = text.replace(value, f"${{{name}}}")
        return text

    def unset(self, name: str) -> str:
        return f"the variable {name} is not set; export it, or add it to {self.dotenv_path}"


def workspace(folder: Path) -> dict[str, str]:
    return {"workspaceFolder": str(folder), "workspaceFolderBasename": folder.name}


def names_in(node: Node) -> set[str]:
    return {reference["name"] for reference in REFERENCE.finditer(str(node.data()))}


def _read_dotenv(path: Path) -> dict[str, str]:
    if not os.path.exists(path):
        return {}
    from dotenv.parser import parse_stream  # 2 ms, which would be paid on every wake-up

    values = {}
    for binding in parse_stream(io.StringIO(read_text(path), newline=None)):
        if binding.error:
            line = binding.original.line + binding.original.string.rstrip().count("\n")
            raise ConfigError.at(Place(path, line), "write NAME=value, and close any quotes")
        if binding.key and binding.value is not None:
            values[binding.key] = binding.value
    return values


def _read_credentials() -> dict[str, str]:
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    files = Path(folder).glob("*") if folder else ()
    # A Kubernetes Secret has folders beside its files.
    return {file.name: read_text(file).rstrip("\r\n") for file in files if not file.is_dir()}
