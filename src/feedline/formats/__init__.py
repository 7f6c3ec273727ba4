"""File formats: for each, its node and its cursor side by side."""
