"""Operators that hand on every element in order, and only watch, keep or convert it."""
