"""Logs, metrics and traces for operators. None of them holds a call's arguments or result."""
