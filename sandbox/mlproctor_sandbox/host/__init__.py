"""This machine's cgroups, devices and processes."""
