"""`@fl.function`: loops over datasets, compiled."""
