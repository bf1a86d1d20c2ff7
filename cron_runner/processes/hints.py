"""Says what to write when the sandbox or the working folder may be why a program failed.

The kernel does not tell us what it denied, so all that there is to go by is what the program said.
"""

import os
import re

from cron_runner.config.schema.servers import Program, Server

_DENIED = re.compile(r"EACCES|PermissionError|(?i:permission denied)|os error 13")
_NOT_FOUND = re.compile(
    r"ENOENT|No such file|No module named|Cannot find module|(?i:not (be )?found|not exist)"
)
_WORD = re.compile(r"[\w.@+/-]*\w")
_NO_DOTENV = "A server cannot load the home's .env by itself."


def hint_for_call(program: Program, message: str, *, is_sandboxed: bool) -> str | None:
    """Return the remedy for a tool's error, if it has one."""
    if is_sandboxed and _DENIED.search(message):
        place = f"`mcp_servers.{program.name}` in the job or config.yaml"
        return (
            f"The sandbox may be why: '{program.name}' cannot read the home's keys, jobs or state, "
            "change its scripts, or make anything new directly in it or a folder above it. Make "
            "the folder that it needs beforehand, or add the line `sandbox: false` under "
            f"{place if isinstance(program, Server) else '`agent`'}."
        )
    has_own_folder = program.entry.cwd is None
    if (is_sandboxed or has_own_folder) and (names := _variables_not_passed(program, message)):
        return _variables_hint(program, names)
    if not has_own_folder:
        return None
    paths = _paths_left_in_home(program, message)
    if ".env" in paths:
        return (
            f"{_NO_DOTENV} List the variables that it needs under its `env`, "
            f"or give it a .env of its own in {program.cwd}."
        )
    return _folder_hint(program) if paths else None


def hint_for_exit(program: Program, message: str, *, is_sandboxed: bool) -> str | None:
    """Return the remedy for a server that has exited. Here, "not found" is enough to go by."""
    if hint := hint_for_call(program, message, is_sandboxed=is_sandboxed):
        return hint
    if program.entry.cwd is None and _NOT_FOUND.search(message):
        return _folder_hint(program)
    return None


def _variables_not_passed(program: Program, message: str) -> list[str]:
    words = set(re.findall(r"\w+", message))
    return [
        name for name in program.dotenv_names if name in words and name not in program.entry.env
    ]


def _paths_left_in_home(program: Program, message: str) -> set[str]:
    """Return the paths that the server missed in its folder, and would have found in the home."""
    lines = "\n".join(filter(_NOT_FOUND.search, message.splitlines()))
    paths = {word.removeprefix(f"{program.cwd}/") for word in _WORD.findall(lines)}
    paths = {path for path in paths if "/" in path or "." in path}  # "jobs" may be just a word
    return {
        os.path.normpath(path)
        for path in paths
        if os.path.exists(program.home / path) and not os.path.exists(program.cwd / path)
    }


def _variables_hint(program: Program, names: list[str]) -> str:
    pairs = [f'{name}: "${{{name}}}"' for name in names]
    if program.entry.env:  # a second `env` would be an error, or replace the first
        return f"{_NO_DOTENV} Add {' and '.join(f'`{pair}`' for pair in pairs)} under its `env`."
    return f"{_NO_DOTENV} Add the line `env: {{{', '.join(pairs)}}}` to its entry."


def _folder_hint(program: Program) -> str:
    return f"It starts in {program.cwd}. If it needs the home, add the line `cwd: .` to its entry."
