"""Other makers' agents run only here: with loopback alone, a scratch HOME and made-up keys."""

import ctypes
import fcntl
import os
import socket
import struct

import pytest

from tests.real_agents.programs import Runner
from tests.real_agents.upstream import Upstream
from tests.rig import needs

CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


@pytest.fixture(autouse=True)
def only_loopback():
    """Move this thread, and so all that it starts, into a network namespace of its own."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as usual:
        needs.need(libc.unshare(CLONE_NEWNET) == 0, "the right to make a network namespace")
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            yield
        finally:
            assert libc.setns(usual.fileno(), CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())


@pytest.fixture
def upstream(stack):
    return lambda *script, **options: stack.enter_context(Upstream(script, **options))


@pytest.fixture
def agent(kind, home, tmp_path):
    """The program that the test's `kind` names. No test may leave a process of it."""
    needs.landlock()
    runner = Runner(kind, home, tmp_path)
    yield runner
    assert runner.leftovers() == []
