"""Shifts the wall clock of a Python process by the seconds in a file, again at each SIGUSR1."""

import os
import signal
import time
from pathlib import Path

import time_machine

_real_offset = time.time() - time.monotonic()
_traveller = time_machine.travel(time.time()).start()


def _shift(*_):
    seconds = float(Path(os.environ["CLOCK_SHIFT_FILE"]).read_text())
    _traveller.move_to(time.monotonic() + _real_offset + seconds)
    time.time()  # the clock ticks from its first reading


_shift()
signal.signal(signal.SIGUSR1, _shift)
