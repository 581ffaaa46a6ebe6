"""Backups, retention, garbage collection and metrics."""
