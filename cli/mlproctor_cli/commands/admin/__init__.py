"""Commands that run and look after a service."""
