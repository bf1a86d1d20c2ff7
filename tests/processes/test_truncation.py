"""A protected file cannot be emptied, even where Landlock itself would allow that."""

import subprocess
import sys

import pytest

from cron_runner.processes import landlock as kernel
from cron_runner.processes.sandbox import Sandbox
from tests.rig.needs import need

WAYS = [
    "os.truncate(path, 0)",
    "os.open(path, os.O_TRUNC | os.O_RDONLY)",
    "os.open(path, os.O_TRUNC | os.O_ACCMODE)",
    "os.open(path, os.O_TRUNC | os.O_WRONLY)",
]


@pytest.fixture(params=[2, 3], ids=["Linux 5.19", "Linux 6.2"])
def sandboxed(request, tmp_path, monkeypatch):
    """Runs code in a sandbox that asks of Landlock only what an older version has."""
    need(kernel.landlock_version() >= request.param, f"Landlock {request.param}")
    monkeypatch.setattr(kernel, "landlock_version", lambda: request.param)
    (tmp_path / "protected").write_text("kept")
    (tmp_path / "free").write_text("kept")
    sandbox = Sandbox({tmp_path / "protected": kernel.Access.READ}, tmp_path / "cache")

    def run(code, path):
        command = [sys.executable, "-Sc", f"import os; path = {str(path)!r}; {code}"]
        return sandbox.start(lambda: subprocess.run(command, capture_output=True, text=True))

    yield run
    sandbox.close()


@pytest.mark.parametrize("code", WAYS)
def test_a_protected_file_cannot_be_emptied(sandboxed, tmp_path, code):
    assert "PermissionError" in sandboxed(code, tmp_path / "protected").stderr
    assert (tmp_path / "protected").read_text() == "kept"


@pytest.mark.parametrize("code", ["open(path, 'w')", "open(path, 'r+').truncate(0)"])
def test_any_other_file_can(sandboxed, tmp_path, code):
    assert sandboxed(code, tmp_path / "free").stderr == ""
    assert (tmp_path / "free").read_text() == ""
