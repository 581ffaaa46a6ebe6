"""Keeping an imported task's labels and source from its agents."""
