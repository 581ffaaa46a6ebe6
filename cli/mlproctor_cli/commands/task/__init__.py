"""`proctor task`, `catalog`, `suite` and `papers`."""
