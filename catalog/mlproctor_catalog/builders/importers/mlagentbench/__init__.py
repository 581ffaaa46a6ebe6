"""Importing MLAgentBench's tasks."""
