"""Keeping an imported task's answers and source from its agents."""
