"""What changes the registry, or reports on it. No call passes through this package."""
