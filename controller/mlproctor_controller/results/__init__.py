"""A run's status, blame and score."""
