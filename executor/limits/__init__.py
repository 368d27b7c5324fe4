"""Limits on how often a tool is called, and on how many calls run at once."""
