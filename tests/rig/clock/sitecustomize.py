"""Shifts the wall clock of a Python process by the seconds in a file, again at each SIGUSR1."""

import os
import signal
import sys
import time
from pathlib import Path

sys.modules["pytest"] = None  # or time_machine would import it, which is most of its cost
import time_machine  # noqa: E402

_real_offset = time.time() - time.monotonic()
_traveller = time_machine.travel(time.time()).start()


def _shift(*_):
    seconds = float(Path(os.environ["CLOCK_SHIFT_FILE"]).read_text())
    _traveller.move_to(time.monotonic() + _real_offset + seconds)
    time.time()  # the clock ticks from its first reading


_shift()
signal.signal(signal.SIGUSR1, _shift)
