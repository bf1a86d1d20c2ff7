"""Writes an answer to the job's `output`, whole or not at all.

Servers can write in the same folders, and could leave a link there that leads to a job or a key.
So the file is written from inside the sandbox, and can land only where they could put it.
"""

import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from cron_runner.config.plan import Plan
from cron_runner.processes.sandbox import Sandbox, is_available


def prepare_output(plan: Plan, work_dir: Path, sandbox: Sandbox) -> None:
    """Make the output's folder. Raises `ConfigError`, before any spend, if it cannot be written."""
    if not plan.job.entry.output:
        return
    folder = Path(os.path.normpath(plan.tasks.output_folder))
    with suppress(OSError):  # reported below
        (work_dir if folder.is_relative_to(work_dir) else folder).mkdir(parents=True, exist_ok=True)
    if not sandbox.can_create(folder):
        raise plan.job.node["output"].error(
            f"no file can be made in {folder}; choose a folder of its own that this user can "
            "write, and that holds none of the home's files or its state"
        )


def write_output(answer: Path, target: Path, sandbox: Sandbox) -> None:
    """Copy the answer's file to the target. Raises `OSError`."""
    with answer.open("rb") as source:
        if is_available():
            sandbox.start(partial(_copy, source, target))
        else:
            _copy(source, target)


def _copy(source: BinaryIO, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".output-{os.urandom(6).hex()}")
    try:
        with draft.open("xb") as file:
            shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
