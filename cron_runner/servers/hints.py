"""Says what to write when the sandbox or the working folder may be why a stdio server failed.

The kernel does not tell us what it denied, so all that there is to go by is what the server said.
"""

import os
import re

from cron_runner.config.schema.servers import Server

_DENIED = re.compile(r"EACCES|PermissionError|(?i:permission denied)|os error 13")
_NOT_FOUND = re.compile(
    r"ENOENT|No such file|No module named|Cannot find module|(?i:not (be )?found|not exist)"
)
_WORD = re.compile(r"[\w.@+/-]*\w")
_NO_DOTENV = "A server cannot load the home's .env by itself."


def hint_for_call(server: Server, message: str, *, is_sandboxed: bool) -> str | None:
    """Return the remedy for a tool's error, if it has one."""
    if is_sandboxed and _DENIED.search(message):
        return (
            f"The sandbox may be why: '{server.name}' cannot read the home's keys, jobs or state, "
            "nor make anything new directly in the home or a folder above it. Make the folder "
            "that it needs beforehand, or add the line `sandbox: false` under "
            f"`mcp_servers.{server.name}` in the job or config.yaml."
        )
    has_own_folder = server.entry.cwd is None
    if (is_sandboxed or has_own_folder) and (names := _variables_not_passed(server, message)):
        return _variables_hint(server, names)
    if not has_own_folder:
        return None
    paths = _paths_left_in_home(server, message)
    if ".env" in paths:
        return (
            f"{_NO_DOTENV} List the variables that it needs under its `env`, "
            f"or give it a .env of its own in {server.cwd}."
        )
    return _folder_hint(server) if paths else None


def hint_for_exit(server: Server, message: str, *, is_sandboxed: bool) -> str | None:
    """Return the remedy for a server that has exited. Here, "not found" is enough to go by."""
    if hint := hint_for_call(server, message, is_sandboxed=is_sandboxed):
        return hint
    if server.entry.cwd is None and _NOT_FOUND.search(message):
        return _folder_hint(server)
    return None


def _variables_not_passed(server: Server, message: str) -> list[str]:
    words = set(re.findall(r"\w+", message))
    return [name for name in server.dotenv_names if name in words and name not in server.entry.env]


def _paths_left_in_home(server: Server, message: str) -> set[str]:
    """Return the paths that the server missed in its folder, and would have found in the home."""
    lines = "\n".join(filter(_NOT_FOUND.search, message.splitlines()))
    paths = {word.removeprefix(f"{server.cwd}/") for word in _WORD.findall(lines)}
    paths = {path for path in paths if "/" in path or "." in path}  # "jobs" may be just a word
    return {
        os.path.normpath(path)
        for path in paths
        if os.path.exists(server.home / path) and not os.path.exists(server.cwd / path)
    }


def _variables_hint(server: Server, names: list[str]) -> str:
    pairs = [f'{name}: "${{{name}}}"' for name in names]
    if server.entry.env:  # a second `env` would be an error, or replace the first
        return f"{_NO_DOTENV} Add {' and '.join(f'`{pair}`' for pair in pairs)} under its `env`."
    return f"{_NO_DOTENV} Add the line `env: {{{', '.join(pairs)}}}` to its entry."


def _folder_hint(server: Server) -> str:
    return f"It starts in {server.cwd}. If it needs the home, add the line `cwd: .` to its entry."
