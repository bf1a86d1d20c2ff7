"""Starts a process that can reach everything but a few protected paths.

Landlock can only allow, and a rule on a folder covers all that is under it. So on the way down to
each protected path, every other entry gets a rule of its own. It follows that nothing new can be
made directly in a folder that lies above a protected path.
"""

import os
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from cron_runner.processes.landlock import (
    MIN_VERSION,
    Access,
    Ruleset,
    landlock_version,
    memory_closed,
)

T = TypeVar("T")

UNAVAILABLE = (
    "there is no sandbox here, so servers can read your keys and change your limits. It needs "
    "Linux 5.19 or later with Landlock on, and units from this release's `systemd install`"
)

# Each variable with the usual place of what it moves, and its place among our own caches.
_CACHES = {
    "XDG_CACHE_HOME": ("~/.cache", "."),
    "npm_config_cache": ("~/.npm", "npm"),
    "UV_TOOL_DIR": ("~/.local/share/uv/tools", "uv-tools"),
    "UV_PYTHON_INSTALL_DIR": ("~/.local/share/uv/python", "uv-python"),
}


def is_available() -> bool:
    return landlock_version() >= MIN_VERSION


class Sandbox:
    def __init__(self, access: Mapping[Path, Access], caches: Path) -> None:
        """Take real paths with their access. The deepest path decides; the rest is writable."""
        self._access = {str(path): level for path, level in access.items()}
        self._access[str(caches)] = Access.WRITE
        self._caches = caches
        self._next_steps: dict[str, set[str]] = {}
        """By folder, its entries that lead to a path in `access`."""
        self._least: dict[str, Access] = {}
        """By folder, the least access to anything under it."""
        for path, level in self._access.items():
            while path != (parent := os.path.dirname(path)):
                self._next_steps.setdefault(parent, set()).add(path)
                self._least[parent] = min(self._least.get(parent, level), level)
                path = parent

    def start(self, spawn: Callable[[], T]) -> T:
        """Call `spawn` on a thread that is restricted, so that the process inherits that."""

        def restricted() -> T:
            self._ruleset.enforce()
            return spawn()

        # Landlock lets a process inspect all that shares its sandbox, and this thread shares our
        # memory too. So that stays closed until the kernel has removed the thread.
        with memory_closed():
            with ThreadPoolExecutor(1) as thread:
                thread_id = thread.submit(threading.get_native_id).result()
                started = thread.submit(restricted)
            while os.path.exists(f"/proc/self/task/{thread_id}"):
                time.sleep(0.0002)
        return started.result()

    def can_create(self, path: Path) -> bool:
        """Whether a process in the sandbox could make this folder, or write in it."""
        folder = Path(os.path.realpath(path))
        while not os.path.exists(folder):  # `Path.exists` raises under a closed folder
            folder = folder.parent
        marked = (str(each) for each in (folder, *folder.parents) if str(each) in self._access)
        level = self._access.get(next(marked, ""), Access.WRITE)
        is_allowed = min(level, self._least.get(str(folder), level)) == Access.WRITE
        return is_allowed and os.access(folder, os.W_OK)

    @cached_property
    def cache_variables(self) -> dict[str, str]:
        """Point each cache that could not be written where it is at one of our own."""
        variables = {}
        for name, (usual, own) in _CACHES.items():
            if not self.can_create(Path(os.environ.get(name) or os.path.expanduser(usual))):
                variables[name] = str(self._caches / own)
        return variables

    def close(self) -> None:
        if "_ruleset" in vars(self):
            self._ruleset.close()

    @cached_property
    def _ruleset(self) -> Ruleset:
        self._caches.mkdir(mode=0o700, exist_ok=True)
        ruleset = Ruleset()
        self._add_rules(ruleset, "/", Access.WRITE, granted=Access.NONE)
        return ruleset

    def _add_rules(self, ruleset: Ruleset, path: str, wanted: Access, granted: Access) -> None:
        """Allow `wanted` on `path`, as far as that opens nothing protected under it."""
        if os.path.islink(path) or not os.path.exists(path):
            return
        wanted = self._access.get(path, wanted)
        whole = min(wanted, self._least.get(path, wanted))
        if whole > granted:
            ruleset.allow(path, whole, is_folder=os.path.isdir(path))
        ways = self._next_steps.get(path, set())
        if whole < wanted:
            with suppress(OSError), os.scandir(path) as entries:
                for entry in entries:
                    if entry.path not in ways:
                        self._allow_entry(ruleset, entry, wanted)
        for way in ways:
            self._add_rules(ruleset, way, wanted, max(whole, granted))

    def _allow_entry(self, ruleset: Ruleset, entry: os.DirEntry[str], access: Access) -> None:
        # A rule is for an inode, so one on a hard link would open the protected file too.
        with suppress(OSError):  # it has gone, or is none of ours to open
            is_hard_link = entry.inode() in self._protected_inodes and entry.is_file()
            if not (entry.is_symlink() or is_hard_link):
                ruleset.allow(entry.path, access, is_folder=entry.is_dir())

    @cached_property
    def _protected_inodes(self) -> set[int]:
        paths = (path for path, level in self._access.items() if level < Access.WRITE)
        return {os.stat(path).st_ino for path in paths if os.path.isfile(path)}
