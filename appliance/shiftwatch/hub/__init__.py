"""Replicates many gateways into one PostgreSQL database. See docs/hub.md."""
