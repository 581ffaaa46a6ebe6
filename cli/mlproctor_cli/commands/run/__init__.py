"""`proctor run`, `runs`, `mcp` and `ssh-gateway`."""
