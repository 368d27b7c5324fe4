"""How calls reach the database and Redis cheaply, and how what is stored is encrypted and signed."""
