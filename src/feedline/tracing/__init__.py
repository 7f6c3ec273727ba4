"""Classifies users' functions, traces the pure ones to a typed IR, and runs that IR on blocks."""
