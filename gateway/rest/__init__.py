"""The REST API. Calls use a plain Django view for speed, and the other routes use Django REST framework.

A docstring on a route's class or handler is published in the OpenAPI document, so notes there are comments.
"""
