"""Starting one agent on one run, and supervising it."""
