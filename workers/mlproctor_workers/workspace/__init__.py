"""A manifest as files on this machine."""
