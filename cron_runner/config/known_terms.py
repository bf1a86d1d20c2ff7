"""Looks up today's terms for spend that was made earlier, by any job."""

from contextlib import suppress
from decimal import Decimal
from functools import cached_property

from cron_runner.config.errors import ConfigError
from cron_runner.config.home import Home
from cron_runner.config.plan import Plan, draft_plan, shared_terms
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.terms import MODEL, Terms


class KnownTerms:
    """Looks up a server's terms in any job, whose file is read on first use."""

    def __init__(self, home: Home, *plans: Plan) -> None:
        self._home = home
        self._plans: dict[str, Plan | None] = {plan.job.name: plan for plan in plans}

    def find(self, job: str, server: str) -> Terms | None:
        plan = self._plan(job)
        if plan and server in plan.terms:
            return plan.terms[server]
        return self._shared.get(server)

    def usd_rate(self, job: str, server: str) -> Decimal:
        terms = self.find(job, server)
        return (terms and terms.usd_per_unit) or ZERO

    def has_job(self, job: str) -> bool:
        return bool(self._plans.get(job)) or job in self._home.job_files

    def has_server(self, job: str, server: str) -> bool:
        if server == MODEL or server in self._home.catalog.layers:
            return True
        plan = self._plan(job)
        return bool(plan and (server in plan.terms or server in plan.skipped))

    @cached_property
    def _shared(self) -> dict[str, Terms]:
        return shared_terms(self._home)

    def _plan(self, job: str) -> Plan | None:
        if job not in self._plans:
            self._plans[job] = None
            with suppress(ConfigError):
                if paths := self._home.job_files.get(job):
                    self._plans[job] = draft_plan(self._home, self._home.load(paths)).plan
        return self._plans[job]
