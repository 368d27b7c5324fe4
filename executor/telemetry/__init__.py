"""What a server tells its operators. Nothing here holds an argument or a result."""
