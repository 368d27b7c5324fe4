"""How people get in: views, forms and static files."""
