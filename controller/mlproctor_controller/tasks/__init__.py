"""Installed tasks."""
