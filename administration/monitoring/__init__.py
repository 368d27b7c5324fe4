"""Reports for operators: readiness, the state of each dependency, and traffic over time."""
