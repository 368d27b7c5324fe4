"""What a server tells its operators: logs, metrics and traces. None holds an argument or a result."""
