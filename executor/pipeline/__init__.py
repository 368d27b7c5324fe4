"""The path of a call, from resolving its tool to writing its record. Start at `stages`."""
