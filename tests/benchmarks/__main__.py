"""`make bench`, or `make bench ARGS="runs reports"` for some parts. It prints a Markdown table."""

import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from tests.benchmarks import batches, gateways, reports, runs, sandbox, scale, scheduling
from tests.benchmarks.measure import Score
from tests.rig.home import ROOT, Home

PARTS = {
    "runs": runs,
    "batches": batches,
    "gateways": gateways,
    "sandbox": sandbox,
    "scheduling": scheduling,
    "reports": reports,
    "scale": scale,
}

# /tmp may be in memory, where a flush is free, and each entry in it costs the sandbox a rule.
HOMES = ROOT / ".cache/homes"

HOMES.mkdir(parents=True, exist_ok=True)
score = Score()
print("| What | Measured | Result |\n|---|---|---|")
with ExitStack() as stack:

    def new_home():
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=HOMES)))
        return stack.enter_context(closing(Home(folder)))

    for name in sys.argv[1:] or PARTS:
        PARTS[name].benchmark(new_home, score)
sys.exit(f"Missed: {'; '.join(score.misses)}" if score.misses else 0)
