"""The system calls behind the sandbox. Each restricts the calling thread and its children."""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache

MIN_VERSION = 2
"""Landlock's first version, before Linux 5.19, forbids every move between folders."""

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _READ_FILE, _TRUNCATE = 1 << 1, 1 << 2, 1 << 14
_CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))
_SCOPE_SIGNALS = 1 << 1
_GET_DUMPABLE, _SET_DUMPABLE, _SET_SECCOMP, _SET_NO_NEW_PRIVS = 3, 4, 22, 38

# All that root keeps: chown, dac_override, fowner, fsetid, kill, setgid, setuid, net_bind_service
# and net_raw. With the others it could read the runner's memory, or go around the file system.
_KEPT_CAPABILITIES = sum(1 << bit for bit in (0, 1, 3, 4, 5, 6, 7, 10, 13))

# By machine: its audit number, the numbers of truncate and openat, and of open if it has one.
_SYSTEM_CALLS = {"x86_64": (0xC000003E, 76, 257, 2), "aarch64": (0xC00000B7, 45, 56, None)}
_IO_URING_SETUP, _OPENAT2, _X32_CALLS = 425, 437, 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


@cache
def landlock_version() -> int:
    """The kernel's version of Landlock, or 0 if it has none or does not let us use it."""
    if platform.system() != "Linux":
        return 0
    return max(int(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), 1)), 0)


class Ruleset:
    """What may be read and written. Listing folders and running programs stay free."""

    def __init__(self) -> None:
        self._file_rights = _READ_FILE | _WRITE_FILE
        if landlock_version() >= 3:
            self._file_rights |= _TRUNCATE
        scopes = _SCOPE_SIGNALS if landlock_version() >= 6 else 0
        settings = struct.pack("QQQ", self._file_rights | _CHANGE_FOLDER, 0, scopes)
        size = ctypes.c_size_t(len(settings))
        self._descriptor = _checked(_libc.syscall(_CREATE_RULESET, settings, size, 0))

    def allow(self, path: str, access: Access, *, is_folder: bool) -> None:
        """Allow access to a file, or to all under a folder. A link is not followed."""
        rights = _READ_FILE
        if access == Access.WRITE:
            rights = self._file_rights | (_CHANGE_FOLDER if is_folder else 0)
        target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            rule = struct.pack("=Qi", rights, target)
            _checked(_libc.syscall(_ADD_RULE, self._descriptor, 1, rule, 0))
        finally:
            os.close(target)

    def enforce(self) -> None:
        """Restrict this thread for good."""
        _checked(_libc.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
        _drop_capabilities()
        if not self._file_rights & _TRUNCATE:
            _forbid_truncating_by_name()
        _checked(_libc.syscall(_RESTRICT_SELF, self._descriptor, 0))

    def close(self) -> None:
        os.close(self._descriptor)


@contextmanager
def memory_closed() -> Iterator[None]:
    """Keep other processes of this user out of our memory, environment and open files."""
    before = 1 if _libc.prctl(_GET_DUMPABLE) == 1 else 0  # 2 can be read, but not set
    _checked(_libc.prctl(_SET_DUMPABLE, ctypes.c_ulong(0)))
    try:
        yield
    finally:
        _checked(_libc.prctl(_SET_DUMPABLE, ctypes.c_ulong(before)))


def _drop_capabilities() -> None:
    header, held = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    _checked(_libc.capget(header, held))
    kept = (ctypes.c_uint32 * 6)(*(each & _KEPT_CAPABILITIES for each in held[:3]))
    if kept[:] != held[:]:  # a hardened unit has none, and forbids the call
        _checked(_libc.capset(header, kept))


def _forbid_truncating_by_name() -> None:
    """Before Linux 6.2, Landlock lets a file be emptied without being opened for writing."""
    if platform.machine() not in _SYSTEM_CALLS:
        return
    machine, truncate, openat, plain_open = _SYSTEM_CALLS[platform.machine()]
    load, mask, if_equal, if_at_least, verdict = 0x20, 0x54, 0x15, 0x35, 0x06
    allow, deny, absent = 0x7FFF0000, 0x50000 | errno.EACCES, 0x50000 | errno.ENOSYS

    def answer(test: int, value: int, result: int) -> list[tuple[int, int, int, int]]:
        return [(test, 0, 1, value), (verdict, 0, 0, result)]

    program = [(load, 0, 0, 4), (if_equal, 1, 0, machine), (verdict, 0, 0, absent), (load, 0, 0, 0)]
    program += answer(if_at_least, _X32_CALLS, absent)
    program += answer(if_equal, _OPENAT2, absent) + answer(if_equal, _IO_URING_SETUP, absent)
    program += answer(if_equal, truncate, deny)
    for number, flags_argument in (openat, 2), (plain_open, 1):
        if number is not None:
            check = [(load, 0, 0, 16 + 8 * flags_argument), (mask, 0, 0, os.O_TRUNC | os.O_ACCMODE)]
            check += answer(if_equal, os.O_TRUNC | os.O_RDONLY, deny)
            check += answer(if_equal, os.O_TRUNC | os.O_ACCMODE, deny)
            program += [(if_equal, 0, len(check) + 1, number), *check, (verdict, 0, 0, allow)]
    program.append((verdict, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    _checked(_libc.prctl(_SET_SECCOMP, ctypes.c_ulong(2), header))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "the sandbox")
    return result
