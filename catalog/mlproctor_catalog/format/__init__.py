"""What a task is, and how its folder is read."""
