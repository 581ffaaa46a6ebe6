"""A package, so that pytest stops the shared service when it leaves this folder."""
