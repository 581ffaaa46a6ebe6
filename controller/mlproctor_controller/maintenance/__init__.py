"""Backups, garbage collection and metrics."""
