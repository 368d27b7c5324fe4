"""Fast access to the database and Redis on the path of a call, and the encryption and signing of stored data."""
