"""Small complete tasks, for an author to change into their own."""
