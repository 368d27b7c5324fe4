"""Backs up and restores an SQLite database, while servers may be using it."""
