"""The Docker sandbox: one container for each job, whose first process is our keeper."""
