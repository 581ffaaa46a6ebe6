"""Importing AIRS-Bench's tasks."""
