"""Appends to FLUSHES each folder that is flushed, and how many tool charges a flushed log held."""

import json
import os

_fsync = os.fsync


def fsync(descriptor):
    _fsync(descriptor)
    if (path := os.readlink(f"/proc/self/fd/{descriptor}")).endswith(".jsonl"):
        with open(path) as log, open(os.environ["FLUSHES"], "a") as record:
            charges = sum('"call_charged"' in line and '"shop"' in line for line in log)
            record.write(f'{{"charges_on_disk": {charges}}}\n')
    elif os.path.isdir(path):
        with open(os.environ["FLUSHES"], "a") as record:
            print(json.dumps({"folder": os.path.basename(path)}), file=record)


os.fsync = fsync
