"""Appends to WAKEUPS the job's name of each worker that the daemon starts."""

import os
from multiprocessing.process import BaseProcess

_start = BaseProcess.start


def start(process):
    with open(os.environ["WAKEUPS"], "a") as record:
        print(*(each for each in process._args if isinstance(each, str)), file=record)
    _start(process)


BaseProcess.start = start
