"""The pages that people use in a browser: views, forms and static files."""
