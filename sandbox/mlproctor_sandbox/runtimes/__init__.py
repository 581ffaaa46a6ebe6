"""The Python environments that jobs get."""
