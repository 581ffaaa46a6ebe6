"""Starting and watching a job."""
