"""Rollouts and the self-improvement loop."""
