"""Jobs with no isolation, for those who ask for that."""
