"""The ways of making a task folder. The service itself needs none of them."""
