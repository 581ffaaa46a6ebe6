"""Importing MLE-bench's competitions."""
