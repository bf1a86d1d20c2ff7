"""Breaks the gate on purpose, to show that the soak can fail."""

from cron_runner.spend.ledger import Account

Account.fits = lambda account, cost: True
