"""The implementations of `Sandbox`."""
