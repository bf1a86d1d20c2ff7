"""Servers, models and webhooks on loopback that keep their own records."""
