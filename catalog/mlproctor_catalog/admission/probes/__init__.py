"""Attacks on a task's reward: files made without a model, and what the real reader and ranking give them."""
