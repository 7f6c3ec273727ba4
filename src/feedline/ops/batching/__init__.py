"""Operators that put elements together, or take them apart."""
