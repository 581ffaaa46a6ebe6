"""What auditors read and check."""
