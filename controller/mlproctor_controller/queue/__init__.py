"""Celery, and the Redis channel between processes."""
