"""Unpacking and writing files, for every way of making a task."""
