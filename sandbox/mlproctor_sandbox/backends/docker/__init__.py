"""Jobs in Docker containers, whose first process is our keeper."""
