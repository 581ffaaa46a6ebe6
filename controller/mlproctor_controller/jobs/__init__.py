"""A job, from queued to committed."""
