"""The real programs, from `make real-agents`, and jobs that run them."""

import os
from pathlib import Path

from tests.rig import needs
from tests.rig.home import ROOT, processes_marked
from tests.rig.model import PRICE

KEY = "sk-made-up-0123456789"
SCRIPT = str(Path(__file__).with_name("script_agent.py"))
MODELS = {
    "claude": "anthropic/claude-sonnet-5-5",
    "codex": "openai/gpt-5.5",
    "script": "openai/gpt-5.5",
}
# With no install scripts, Claude Code's binary stays in the package for this platform.
_PATHS = {
    "claude": "agents/node_modules/@anthropic-ai/claude-code-linux-*/claude",
    "codex": "agents/node_modules/.bin/codex",
    "script": "openai-agents/bin/python",
}


class Runner:
    def __init__(self, kind, home, scratch):
        self.kind = kind
        self.home = home
        self.user_home = scratch / "user"
        self.project = scratch / "project"
        self.user_home.mkdir()
        self.project.mkdir()
        found = min((ROOT / ".cache").glob(_PATHS[kind]), default=None)
        self._command = str(needs.need(found, f"{kind}, from `make real-agents`"))
        self.path = f"{os.path.dirname(needs.program('node'))}:/usr/bin:/bin"
        home.env |= {"HOME": str(self.user_home), "PATH": self.path}

    def job(self, upstream, *, agent=None, model=None, **keys):
        entry = {"command": self._command, "cwd": str(self.project)}
        entry |= {"args": [SCRIPT]} if self.kind == "script" else {"kind": self.kind}
        entry |= agent or {}
        entry = {key: value for key, value in entry.items() if value is not None}
        model = {"name": MODELS[self.kind], "spend_limit": 5} | (model or {})
        model |= {"provider": model["name"].partition("/")[0], "price": PRICE}
        model |= {"base_url": f"{upstream.url}/v1", "api_key": "${MODEL_KEY}"}
        self.home.write(".env", f"MODEL_KEY={KEY}\n")
        return self.home.job(agent=entry, model=model, **keys)

    def run(self, upstream, **keys):
        self.job(upstream, **keys)
        return self.home.run()

    def leftovers(self):
        """The live processes that this test's runs have started."""
        of_runs = processes_marked("CRON_RUNNER_RUN_ID=")
        return [pid for pid in processes_marked(f"HOME={self.user_home}\0") if pid in of_runs]
