"""Errors, authentication and bounded bodies."""
