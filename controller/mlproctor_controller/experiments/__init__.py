"""Declared sets of runs."""
