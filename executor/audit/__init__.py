"""The evidence: a signed record of each call and change, and the chain that seals them."""
