"""`proctor run`, `runs`, `agent`, `mcp` and the SSH commands."""
