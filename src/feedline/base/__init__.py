"""Errors, argument checks and small utilities. Nothing here knows of elements or pipelines."""
