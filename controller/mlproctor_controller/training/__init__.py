"""Held-out splits, kits and promotions."""
