"""The way of a definition, from its first check to its going live."""
