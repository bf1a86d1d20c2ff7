"""Finds single runs in a state's logs, by searching bytes and decoding only what matches."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from cron_runner.log.events import Fields
from cron_runner.log.files import blocks, day_files
from cron_runner.log.reader import decode_lines
from cron_runner.log.shapes import is_well_formed

_decoder = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal)


def events_of(folder: Path, run_id: str, since_day: str = "") -> list[Fields]:
    """List a run's events in order. `run_id` may be a prefix, which several runs may match."""
    paths = [path for path in day_files(folder) if path.name >= since_day]
    pattern = re.escape(f'"{run_id}'.encode())
    found = (event for path in paths for event in _matching(path, pattern))
    by_number = {
        (each["run_id"], each["seq"]): each for each in found if each["run_id"].startswith(run_id)
    }
    return [by_number[key] for key in sorted(by_number)]


def latest_runs(folder: Path, jobs: Collection[str], count: int) -> list[list[Fields]]:
    """List runs, newest first, each as its `run_started` and `run_finished`.

    A run with no `run_finished` comes with all its events, since only they tell what it has spent.
    """
    finishes: dict[str, Fields] = {}
    runs: list[list[Fields]] = []
    names = [msgspec.json.encode(job) for job in jobs]
    for path in reversed(day_files(folder)):
        starts = {}
        for event in _matching(path, b'"run_(?:started|finished)"', also=names):
            if event["event"] == "run_finished":
                finishes[event["run_id"]] = event
            elif not jobs or event["job"] in jobs:
                starts[event["run_id"]] = event
        for start in sorted(starts.values(), key=lambda each: each["timestamp"], reverse=True):
            if finish := finishes.pop(start["run_id"], None):
                runs.append([start, finish])
            else:
                runs.append(events_of(folder, start["run_id"], since_day=path.name) or [start])
            if len(runs) == count:
                return runs
    return runs


def _matching(path: Path, pattern: bytes, also: Collection[bytes] = ()) -> Iterator[Fields]:
    search = re.compile(pattern)
    for block in blocks(path, Counter()):
        if also and not any(name in block for name in also):
            continue
        for found in search.finditer(block):
            start, end = block.rfind(b"\n", 0, found.start()) + 1, block.find(b"\n", found.end())
            events, _flaws = decode_lines(block[start : end if end >= 0 else None], _decoder)
            yield from filter(is_well_formed, events)
