"""Several calls in one request. Each is authorized, limited and recorded by itself."""
