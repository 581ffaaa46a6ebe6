"""Every part of the service, wired together for one machine."""
