"""How programs and models get in."""
