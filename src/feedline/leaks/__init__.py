"""Keeps parts, shards and ranks disjoint: one analysis, and run-time checks for the rest."""
