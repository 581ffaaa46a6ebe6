"""Grading with a task's own program."""
