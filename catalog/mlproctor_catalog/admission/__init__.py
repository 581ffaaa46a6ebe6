"""Whether a task may be installed. Start at `admit`."""
