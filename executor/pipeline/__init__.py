"""The way of a call, from its key to its record. Start at `pipeline`."""
