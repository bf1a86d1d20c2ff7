"""Makes the kernel answer a Python process and its children as one without Landlock does."""

import ctypes
import errno
import struct

LOAD_CALL_NUMBER, IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x50000, 0x7FFF0000
LANDLOCK_CREATE_RULESET = 444
SET_SECCOMP, SET_NO_NEW_PRIVS, FILTER = 22, 38, 2

program = [
    (LOAD_CALL_NUMBER, 0, 0, 0),
    (IF_EQUAL, 0, 1, LANDLOCK_CREATE_RULESET),
    (RETURN, 0, 0, FAIL | errno.ENOSYS),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
header = struct.pack("HP", len(program), ctypes.addressof(code))
if prctl := getattr(ctypes.CDLL(None), "prctl", None):  # only Linux has it, or Landlock
    assert prctl(SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert prctl(SET_SECCOMP, ctypes.c_ulong(FILTER), header) == 0
