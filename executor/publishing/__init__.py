"""What stands between an edit and its callers: saved tests, and warnings of what would break."""
