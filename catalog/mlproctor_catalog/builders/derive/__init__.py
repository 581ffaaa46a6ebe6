"""An offline task, made from another task's training data alone."""
