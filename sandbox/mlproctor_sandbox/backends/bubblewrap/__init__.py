"""Jobs in bubblewrap's namespaces."""
