"""`proctor audit`, `verify` and `replay`."""
