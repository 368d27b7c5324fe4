"""Offers tools to a model's provider, and runs the calls that its model asks for."""
