"""Operators that make one stream of several datasets."""
