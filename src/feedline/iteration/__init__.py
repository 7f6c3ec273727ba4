"""Passes over datasets: iterators, their saved states, and loops that drive them."""
