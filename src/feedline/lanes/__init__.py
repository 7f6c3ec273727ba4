"""Runs a pipeline once for each part of its data, so that ranks and workers share all its work."""
