"""The REST API: calls on a plain Django view, for speed, and management on Django REST framework."""
