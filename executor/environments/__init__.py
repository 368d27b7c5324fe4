"""Resolving and installing the packages of environments. Nothing here imports from a package."""
