"""Kaggle, through its own client `kagglesdk`."""
