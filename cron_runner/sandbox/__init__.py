"""Keeps a run's servers and agents away from its keys, its limits and its ledger."""
