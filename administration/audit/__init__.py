"""What an admin does to the audit log: pruning it, and keeping the result of its verification."""
