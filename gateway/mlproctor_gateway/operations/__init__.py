"""The agent operations, whichever transport brought them."""
