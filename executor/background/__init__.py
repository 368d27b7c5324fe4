"""Calls that are accepted now and run later, in a server or a Celery worker. Each starts at most once."""
