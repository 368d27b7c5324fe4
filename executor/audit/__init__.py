"""The audit log: a signed record of each call and change, and the hash chain that seals the records."""
