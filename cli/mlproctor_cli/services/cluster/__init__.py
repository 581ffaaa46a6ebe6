"""Each part of the service as a process of its own."""
