"""Programs that some tests need. Without one a test is skipped; in CI it fails."""

import os
import shutil

import pytest

from tests.rig.home import ROOT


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
