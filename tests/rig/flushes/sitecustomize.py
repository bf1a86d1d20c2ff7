"""After each flush of the log, appends to FLUSHES how many tool calls' charges it then held."""

import os

_fsync = os.fsync


def fsync(descriptor):
    _fsync(descriptor)
    if (path := os.readlink(f"/proc/self/fd/{descriptor}")).endswith(".jsonl"):
        with open(path) as log, open(os.environ["FLUSHES"], "a") as record:
            charges = sum('"call_charged"' in line and '"shop"' in line for line in log)
            record.write(f'{{"charges_on_disk": {charges}}}\n')


os.fsync = fsync
