"""Starts agents on runs and supervises them. It is a library: it prints nothing and installs no signal handler."""
