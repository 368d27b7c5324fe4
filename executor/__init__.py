"""Everything that a call needs, from its key to its record. Start at `pipeline`."""
