"""Operators that change or drop each element, in order."""
