"""What some tests need. Without it a test is skipped; in CI it fails."""

import os
import pwd
import shutil
import subprocess
import sys

import pytest

from cron_runner.processes.sandbox import is_available
from tests.rig.home import ROOT, VENDOR


def need(found, what):
    if not found:
        (pytest.fail if os.environ.get("TESTS_NEED_EVERYTHING") else pytest.skip)(f"needs {what}")
    return found


def program(name):
    return need(shutil.which(name), name)


def npm_server(name):
    path = ROOT / ".cache/npm/node_modules/.bin" / name
    need(path.exists(), f"{name}, from `make npm-servers`")
    return str(path)


def landlock():
    need(is_available(), "Linux 5.19 or later with Landlock on")


def ordinary_user():
    """The options that make `Popen` start a process as nobody."""
    if os.getuid():
        pytest.skip("the current user is an ordinary one")
    nobody = pwd.getpwnam("nobody")
    options = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    try:
        probe = [sys.executable, "-c", f"import cron_runner, click; open({VENDOR!r})"]
        subprocess.run(probe, cwd="/", env={}, check=True, capture_output=True, **options)
    except (OSError, subprocess.CalledProcessError):
        need(False, "a Python and a checkout that an ordinary user can read")
    return options
