"""`proctor task`, `catalog` and `suite`."""
