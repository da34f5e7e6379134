"""Keeping a node running: its health, logs, backups and retention."""
