"""Importing MLGym's tasks."""
