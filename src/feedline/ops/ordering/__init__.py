"""Operators that select or reorder elements by their position alone."""
